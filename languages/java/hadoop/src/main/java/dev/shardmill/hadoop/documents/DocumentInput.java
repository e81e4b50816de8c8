package dev.shardmill.hadoop.documents;

import java.io.IOException;
import java.util.Map;
import org.apache.hadoop.mapred.JobConf;

/** An input format whose records Shardmill reads. It makes one split for each of Shardmill's inputs, in order. */
public interface DocumentInput {
    /** What Shardmill needs beyond the job's own {@code mongo.input} keys. */
    Map<String, String> settings(JobConf job) throws IOException;
}
