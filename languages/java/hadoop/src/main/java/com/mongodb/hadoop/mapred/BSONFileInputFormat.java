package com.mongodb.hadoop.mapred;

import com.mongodb.hadoop.io.BSONWritable;
import dev.shardmill.hadoop.documents.BsonFiles;
import dev.shardmill.hadoop.documents.DocumentInput;
import dev.shardmill.hadoop.documents.OldDocumentReader;
import java.io.IOException;
import java.util.Map;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.mapred.FileInputFormat;
import org.apache.hadoop.mapred.FileSplit;
import org.apache.hadoop.mapred.InputSplit;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.RecordReader;
import org.apache.hadoop.mapred.Reporter;

public class BSONFileInputFormat extends FileInputFormat<NullWritable, BSONWritable> implements DocumentInput {
    @Override
    public FileSplit[] getSplits(JobConf job, int wanted) throws IOException {
        return BsonFiles.accepted(listStatus(job), job).stream()
                .map(file -> new FileSplit(file, 0, 0, new String[0]))
                .toArray(FileSplit[]::new);
    }

    @Override
    public RecordReader<NullWritable, BSONWritable> getRecordReader(InputSplit split, JobConf job, Reporter reporter) {
        return new OldDocumentReader<>(NullWritable::get, (key, document) -> {});
    }

    @Override
    public Map<String, String> settings(JobConf job) throws IOException {
        return BsonFiles.inputSettings(BsonFiles.accepted(listStatus(job), job));
    }
}
