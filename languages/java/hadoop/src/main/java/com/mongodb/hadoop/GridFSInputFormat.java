package com.mongodb.hadoop;

import dev.shardmill.hadoop.documents.CollectionSplit;
import dev.shardmill.hadoop.documents.DocumentInput;
import dev.shardmill.hadoop.documents.DocumentReader;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.io.BinaryComparable;
import org.apache.hadoop.io.BytesWritable;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapreduce.InputFormat;
import org.apache.hadoop.mapreduce.InputSplit;
import org.apache.hadoop.mapreduce.JobContext;
import org.apache.hadoop.mapreduce.RecordReader;
import org.apache.hadoop.mapreduce.TaskAttemptContext;

public class GridFSInputFormat extends InputFormat<NullWritable, BinaryComparable> implements DocumentInput {
    @Override
    public List<InputSplit> getSplits(JobContext context) {
        return List.copyOf(CollectionSplit.all(context.getConfiguration()));
    }

    @Override
    public RecordReader<NullWritable, BinaryComparable> createRecordReader(InputSplit split, TaskAttemptContext context) {
        return new DocumentReader<>(
                record -> NullWritable.get(),
                record -> record.get("line") instanceof String line ? new Text(line) : new BytesWritable((byte[]) record.get("data")));
    }

    @Override
    public Map<String, String> settings(JobConf job) {
        return Map.of("mongo.job.input.format", "gridfs");
    }
}
