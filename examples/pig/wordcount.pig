-- shardmill run wordcount.pig -param input=mongodb://host/demo.lines -param output=mongodb://host/demo.words
lines = LOAD '$input' USING MongoLoader('x:chararray');
words = FOREACH lines GENERATE FLATTEN(TOKENIZE(x)) AS word;
counts = FOREACH (GROUP words BY word) GENERATE group AS word, COUNT(words) AS value;
STORE counts INTO '$output' USING MongoInsertStorage('word');
