package com.mongodb.hadoop.mapred;

import dev.shardmill.hadoop.documents.DocumentOutput;
import dev.shardmill.hadoop.documents.DocumentWriter;
import java.io.IOException;
import java.util.Map;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.OutputFormat;
import org.apache.hadoop.mapred.RecordWriter;
import org.apache.hadoop.util.Progressable;

public class MongoOutputFormat<K, V> implements OutputFormat<K, V>, DocumentOutput {
    @Override
    public RecordWriter<K, V> getRecordWriter(FileSystem files, JobConf job, String name, Progressable progress) {
        return new DocumentWriter<>(false);
    }

    @Override
    public void checkOutputSpecs(FileSystem files, JobConf job) throws IOException {}

    @Override
    public Map<String, String> settings(JobConf job) throws IOException {
        return new com.mongodb.hadoop.MongoOutputFormat<>().settings(job);
    }
}
