package shardmill.spark;

import java.util.Arrays;
import org.apache.spark.sql.connector.write.BatchWrite;
import org.apache.spark.sql.connector.write.DataWriterFactory;
import org.apache.spark.sql.connector.write.PhysicalWriteInfo;
import org.apache.spark.sql.connector.write.SupportsTruncate;
import org.apache.spark.sql.connector.write.Write;
import org.apache.spark.sql.connector.write.WriteBuilder;
import org.apache.spark.sql.connector.write.WriterCommitMessage;
import org.slf4j.LoggerFactory;

/** The driver's side of a write. Its step makes staging, keeps it alive, and publishes or drops it. */
final class Writing implements SupportsTruncate, Write, BatchWrite {
  private final Spec spec;
  private boolean overwrites;
  private Step step;

  Writing(Spec spec) {
    this.spec = spec;
  }

  @Override
  public WriteBuilder truncate() {
    overwrites = true;
    return this;
  }

  @Override
  public Write build() {
    return this;
  }

  @Override
  public BatchWrite toBatch() {
    return this;
  }

  @Override
  public DataWriterFactory createBatchWriterFactory(PhysicalWriteInfo info) {
    step = new Step(spec.request("publish").put("overwrites", overwrites));
    return new Writer.Factory(spec, step.receive().asText());
  }

  @Override
  public void commit(WriterCommitMessage[] messages) {
    try (Step publishing = step) {
      publishing.send(Arrays.stream(messages).mapToLong(message -> ((Writer.Staged) message).documents()).sum());
      publishing.receive().forEach(warning -> LoggerFactory.getLogger(Writing.class).warn(warning.asText()));
    }
  }

  @Override
  public void abort(WriterCommitMessage[] messages) {
    try (Step abandoned = step) {
      abandoned.hasEnded();
    }
  }
}
