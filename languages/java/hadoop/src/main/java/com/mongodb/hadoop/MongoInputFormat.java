package com.mongodb.hadoop;

import com.mongodb.hadoop.input.MongoInputSplit;
import com.mongodb.hadoop.util.MongoPathRetriever;
import dev.shardmill.hadoop.documents.CollectionSplit;
import dev.shardmill.hadoop.documents.DocumentInput;
import dev.shardmill.hadoop.documents.DocumentReader;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapreduce.InputFormat;
import org.apache.hadoop.mapreduce.InputSplit;
import org.apache.hadoop.mapreduce.JobContext;
import org.apache.hadoop.mapreduce.RecordReader;
import org.apache.hadoop.mapreduce.TaskAttemptContext;
import org.bson.BSONObject;

public class MongoInputFormat extends InputFormat<Object, BSONObject> implements DocumentInput {
    @Override
    public List<InputSplit> getSplits(JobContext context) throws IOException {
        return List.copyOf(CollectionSplit.all(context.getConfiguration()));
    }

    @Override
    public RecordReader<Object, BSONObject> createRecordReader(InputSplit split, TaskAttemptContext context) {
        String key = ((MongoInputSplit) split).getKeyField();
        return new DocumentReader<>(
                document -> Objects.requireNonNullElse(MongoPathRetriever.get(document, key), NullWritable.get()),
                document -> document);
    }

    @Override
    public Map<String, String> settings(JobConf job) {
        return Map.of("mongo.job.input.format", job.get("mongo.job.input.format.word", ""));
    }
}
