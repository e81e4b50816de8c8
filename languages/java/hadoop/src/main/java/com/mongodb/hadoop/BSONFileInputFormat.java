package com.mongodb.hadoop;

import dev.shardmill.hadoop.documents.BsonFiles;
import dev.shardmill.hadoop.documents.DocumentInput;
import dev.shardmill.hadoop.documents.DocumentReader;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapreduce.InputSplit;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.JobContext;
import org.apache.hadoop.mapreduce.RecordReader;
import org.apache.hadoop.mapreduce.TaskAttemptContext;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.input.FileSplit;
import org.bson.BSONObject;

public class BSONFileInputFormat extends FileInputFormat<Object, BSONObject> implements DocumentInput {
    @Override
    public List<InputSplit> getSplits(JobContext context) throws IOException {
        return files(context).stream().<InputSplit>map(file -> new FileSplit(file, 0, 0, new String[0])).toList();
    }

    @Override
    public RecordReader<Object, BSONObject> createRecordReader(InputSplit split, TaskAttemptContext context) {
        return new DocumentReader<>(document -> Objects.requireNonNullElse(document.get("_id"), NullWritable.get()), document -> document);
    }

    @Override
    public Map<String, String> settings(JobConf job) throws IOException {
        return BsonFiles.inputSettings(files(Job.getInstance(job)));
    }

    private List<Path> files(JobContext context) throws IOException {
        return BsonFiles.accepted(listStatus(context).toArray(FileStatus[]::new), context.getConfiguration());
    }
}
