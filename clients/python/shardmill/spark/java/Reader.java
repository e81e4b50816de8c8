package shardmill.spark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowStreamReader;
import org.apache.spark.SparkEnv;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.PartitionReader;
import org.apache.spark.sql.connector.read.PartitionReaderFactory;
import org.apache.spark.sql.vectorized.ArrowColumnVector;
import org.apache.spark.sql.vectorized.ColumnVector;
import org.apache.spark.sql.vectorized.ColumnarBatch;

/** An executor's side of a read: one partition's Arrow batches. */
final class Reader implements PartitionReader<ColumnarBatch> {
  record Factory(Spec spec, String[] columns) implements PartitionReaderFactory {
    @Override
    public boolean supportColumnarReads(InputPartition partition) {
      return true;
    }

    @Override
    public PartitionReader<InternalRow> createReader(InputPartition partition) {
      throw new UnsupportedOperationException("shardmill gives columns, not rows");
    }

    @Override
    public PartitionReader<ColumnarBatch> createColumnarReader(InputPartition partition) {
      ObjectNode request = spec.request("read").set("columns", Step.JSON.valueToTree(columns));
      request.put("partition", ((Reading.Partition) partition).packed());
      return new Reader(new Step(request.put("host", SparkEnv.get().blockManager().blockManagerId().host())));
    }
  }

  private final Step step;
  private final BufferAllocator allocator = new RootAllocator();
  private final ArrowStreamReader stream;
  private ColumnarBatch batch;

  private Reader(Step step) {
    this.step = step;
    stream = new ArrowStreamReader(step.replies, allocator);
  }

  @Override
  public boolean next() {
    try {
      if (!stream.loadNextBatch()) {
        step.expectSuccess();
        return false;
      }
      VectorSchemaRoot root = stream.getVectorSchemaRoot();
      ColumnVector[] columns = root.getFieldVectors().stream().map(ArrowColumnVector::new).toArray(ColumnVector[]::new);
      batch = new ColumnarBatch(columns, root.getRowCount());
      return true;
    } catch (IOException error) {
      throw step.failure(error);
    }
  }

  @Override
  public ColumnarBatch get() {
    return batch;
  }

  @Override
  public void close() throws IOException {
    try (step; allocator) {
      stream.close(false);
    }
  }
}
