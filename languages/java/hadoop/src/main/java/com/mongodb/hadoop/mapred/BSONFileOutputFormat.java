package com.mongodb.hadoop.mapred;

import dev.shardmill.hadoop.documents.BsonFiles;
import dev.shardmill.hadoop.documents.DocumentOutput;
import dev.shardmill.hadoop.documents.DocumentWriter;
import java.io.IOException;
import java.util.Map;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.mapred.FileOutputFormat;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.RecordWriter;
import org.apache.hadoop.util.Progressable;

public class BSONFileOutputFormat<K, V> extends FileOutputFormat<K, V> implements DocumentOutput {
    @Override
    public RecordWriter<K, V> getRecordWriter(FileSystem files, JobConf job, String name, Progressable progress) {
        return new DocumentWriter<>(true);
    }

    @Override
    public void checkOutputSpecs(FileSystem files, JobConf job) {}

    @Override
    public Map<String, String> settings(JobConf job) throws IOException {
        return BsonFiles.outputSettings(job);
    }
}
