package dev.shardmill.hadoop.documents;

import java.io.IOException;
import java.util.Map;
import org.apache.hadoop.mapred.JobConf;

/** An output format whose records Shardmill stages and publishes. */
public interface DocumentOutput {
    /** What Shardmill needs beyond the job's own {@code mongo.output} keys. */
    Map<String, String> settings(JobConf job) throws IOException;
}
