package dev.shardmill.hadoop.documents;

import com.mongodb.DBObjectCodec;
import com.mongodb.MongoClient;
import dev.shardmill.hadoop.task.RunningTask;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.function.Function;
import org.apache.hadoop.mapreduce.InputSplit;
import org.apache.hadoop.mapreduce.RecordReader;
import org.apache.hadoop.mapreduce.TaskAttemptContext;
import org.bson.BSONObject;
import org.bson.BsonBinaryReader;
import org.bson.codecs.DecoderContext;

/** Gives the documents of the running map task, as the driver's {@code DBObject}s. */
public final class DocumentReader<K, V> extends RecordReader<K, V> {
    private static final DBObjectCodec CODEC = new DBObjectCodec(MongoClient.getDefaultCodecRegistry());
    private static final DecoderContext PLAINLY = DecoderContext.builder().build();

    private final RunningTask task = RunningTask.readingDocuments();
    private final Function<BSONObject, K> key;
    private final Function<BSONObject, V> value;
    private ByteBuffer batch = ByteBuffer.allocate(0);
    private BSONObject document;

    public DocumentReader(Function<BSONObject, K> key, Function<BSONObject, V> value) {
        this.key = key;
        this.value = value;
    }

    @Override
    public boolean nextKeyValue() throws IOException {
        while (batch != null && !batch.hasRemaining()) {
            byte[] more = task.pull();
            batch = more == null ? null : ByteBuffer.wrap(more).order(ByteOrder.LITTLE_ENDIAN);
        }
        if (batch == null) {
            task.setDocument(null);
            return false;
        }
        ByteBuffer bytes = batch.slice(batch.position(), batch.getInt(batch.position()));
        batch.position(batch.position() + bytes.limit());
        task.setDocument(bytes);
        document = CODEC.decode(new BsonBinaryReader(bytes), PLAINLY);
        return true;
    }

    @Override
    public K getCurrentKey() {
        return key.apply(document);
    }

    @Override
    public V getCurrentValue() {
        return value.apply(document);
    }

    @Override
    public float getProgress() {
        return batch == null ? 1 : 0;
    }

    @Override
    public void initialize(InputSplit split, TaskAttemptContext context) {}

    @Override
    public void close() {}
}
