package com.mongodb.hadoop;

import dev.shardmill.hadoop.documents.DocumentOutput;
import dev.shardmill.hadoop.documents.DocumentWriter;
import java.io.IOException;
import java.util.Map;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapreduce.JobContext;
import org.apache.hadoop.mapreduce.OutputCommitter;
import org.apache.hadoop.mapreduce.OutputFormat;
import org.apache.hadoop.mapreduce.RecordWriter;
import org.apache.hadoop.mapreduce.TaskAttemptContext;
import org.apache.hadoop.mapreduce.lib.output.NullOutputFormat;

public class MongoOutputFormat<K, V> extends OutputFormat<K, V> implements DocumentOutput {
    @Override
    public RecordWriter<K, V> getRecordWriter(TaskAttemptContext context) {
        return new DocumentWriter<>(false);
    }

    @Override
    public OutputCommitter getOutputCommitter(TaskAttemptContext context) {
        return new NullOutputFormat<>().getOutputCommitter(context);
    }

    @Override
    public void checkOutputSpecs(JobContext context) throws IOException {}

    /** Only a job of {@code shardmill run} may do without a URI, and then prints its results. */
    @Override
    public Map<String, String> settings(JobConf job) throws IOException {
        if (!job.getBoolean("mongo.output.uri.optional", false) && job.getTrimmed("mongo.output.uri", "").isEmpty()) {
            throw new IOException("the job has a MongoOutputFormat, and no mongo.output.uri");
        }
        return Map.of("mongo.job.output.format", job.get("mongo.job.output.format.word", ""));
    }
}
