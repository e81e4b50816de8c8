package shardmill.spark;

import java.io.IOException;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowStreamReader;
import org.apache.arrow.vector.ipc.ArrowStreamWriter;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.write.DataWriter;
import org.apache.spark.sql.connector.write.DataWriterFactory;
import org.apache.spark.sql.connector.write.WriterCommitMessage;
import org.apache.spark.sql.execution.arrow.ArrowWriter;

/** An executor's side of a write. Nothing reaches the database before Spark has chosen this attempt to commit. */
final class Writer implements DataWriter<InternalRow> {
  record Factory(Spec spec, String ticket) implements DataWriterFactory {
    @Override
    public DataWriter<InternalRow> createWriter(int partition, long task) {
      return new Writer(new Step(spec.request("stage").put("ticket", ticket)));
    }
  }

  record Staged(long documents) implements WriterCommitMessage {}

  private static final int BATCH_ROWS = 1024;
  private static final long BATCH_BYTES = 8 << 20;

  private final Step step;
  private final BufferAllocator allocator = new RootAllocator();
  private final VectorSchemaRoot root;
  private final ArrowWriter rows;
  private final ArrowStreamWriter stream;
  private int waiting;

  private Writer(Step step) {
    this.step = step;
    ArrowStreamReader announcement = new ArrowStreamReader(step.replies, allocator);
    try {
      root = announcement.getVectorSchemaRoot();
      announcement.loadNextBatch();
    } catch (IOException error) {
      throw step.failure(error);
    }
    rows = ArrowWriter.create(root);
    stream = new ArrowStreamWriter(root, null, step.requests);
  }

  @Override
  public void write(InternalRow row) {
    rows.write(row);
    if (++waiting == BATCH_ROWS || rows.sizeInBytes() >= BATCH_BYTES) {
      flush();
    }
  }

  private void flush() {
    rows.finish();
    try {
      stream.writeBatch();
    } catch (IOException error) {
      throw step.failure(error);
    }
    rows.reset();
    waiting = 0;
  }

  @Override
  public WriterCommitMessage commit() {
    flush();
    try {
      stream.end();
    } catch (IOException error) {
      throw step.failure(error);
    }
    step.send("copy");
    return new Staged(step.receive().asLong());
  }

  @Override
  public void abort() {
    step.close();
  }

  @Override
  public void close() {
    try (step; allocator) {
      root.close();
    }
  }
}
