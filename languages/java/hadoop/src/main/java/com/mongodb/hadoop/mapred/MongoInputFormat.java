package com.mongodb.hadoop.mapred;

import com.mongodb.BasicDBObject;
import com.mongodb.hadoop.io.BSONWritable;
import dev.shardmill.hadoop.documents.CollectionSplit;
import dev.shardmill.hadoop.documents.DocumentInput;
import dev.shardmill.hadoop.documents.OldDocumentReader;
import java.io.IOException;
import java.util.Map;
import org.apache.hadoop.mapred.InputFormat;
import org.apache.hadoop.mapred.InputSplit;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.RecordReader;
import org.apache.hadoop.mapred.Reporter;

public class MongoInputFormat implements InputFormat<BSONWritable, BSONWritable>, DocumentInput {
    @Override
    public InputSplit[] getSplits(JobConf job, int wanted) throws IOException {
        return CollectionSplit.all(job).toArray(InputSplit[]::new);
    }

    @Override
    public RecordReader<BSONWritable, BSONWritable> getRecordReader(InputSplit split, JobConf job, Reporter reporter) {
        return new OldDocumentReader<>(BSONWritable::new, (key, document) -> key.setDoc(new BasicDBObject("_id", document.get("_id"))));
    }

    @Override
    public Map<String, String> settings(JobConf job) {
        return new com.mongodb.hadoop.MongoInputFormat().settings(job);
    }
}
