package com.mongodb.hadoop;

import dev.shardmill.hadoop.documents.BsonFiles;
import dev.shardmill.hadoop.documents.DocumentOutput;
import dev.shardmill.hadoop.documents.DocumentWriter;
import java.io.IOException;
import java.util.Map;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapreduce.JobContext;
import org.apache.hadoop.mapreduce.OutputCommitter;
import org.apache.hadoop.mapreduce.RecordWriter;
import org.apache.hadoop.mapreduce.TaskAttemptContext;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.output.NullOutputFormat;

public class BSONFileOutputFormat<K, V> extends FileOutputFormat<K, V> implements DocumentOutput {
    @Override
    public RecordWriter<K, V> getRecordWriter(TaskAttemptContext context) {
        return new DocumentWriter<>(true);
    }

    @Override
    public OutputCommitter getOutputCommitter(TaskAttemptContext context) {
        return new NullOutputFormat<>().getOutputCommitter(context);
    }

    @Override
    public void checkOutputSpecs(JobContext context) {}

    @Override
    public Map<String, String> settings(JobConf job) throws IOException {
        return BsonFiles.outputSettings(job);
    }
}
