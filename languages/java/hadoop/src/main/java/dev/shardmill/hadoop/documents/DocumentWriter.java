package dev.shardmill.hadoop.documents;

import com.mongodb.BasicDBObject;
import com.mongodb.DBObjectCodec;
import com.mongodb.MongoClient;
import com.mongodb.hadoop.MongoOutput;
import com.mongodb.hadoop.io.BSONWritable;
import com.mongodb.hadoop.io.MongoUpdateWritable;
import dev.shardmill.hadoop.task.RunningTask;
import java.io.IOException;
import java.util.Map;
import org.apache.hadoop.mapred.Reporter;
import org.apache.hadoop.mapreduce.RecordWriter;
import org.apache.hadoop.mapreduce.TaskAttemptContext;
import org.bson.BSONObject;
import org.bson.BsonBinaryWriter;
import org.bson.codecs.EncoderContext;
import org.bson.io.BasicOutputBuffer;

/** Makes results of keys and values by mongo-hadoop's rules, for both APIs. */
public final class DocumentWriter<K, V> extends RecordWriter<K, V> implements org.apache.hadoop.mapred.RecordWriter<K, V> {
    private static final DBObjectCodec CODEC = new DBObjectCodec(MongoClient.getDefaultCodecRegistry());
    private static final EncoderContext PLAINLY = EncoderContext.builder().build();
    private static final int SEND_BYTES = 64 * 1024;

    private final RunningTask task = RunningTask.writingDocuments();
    private final BasicOutputBuffer buffer = new BasicOutputBuffer();
    /** In a file the key beats an {@code _id} among the value's fields, and in a collection it yields. */
    private final boolean isFile;

    public DocumentWriter(boolean isFile) {
        this.isFile = isFile;
    }

    @Override
    public synchronized void write(K key, V value) throws IOException {
        if (value instanceof MongoUpdateWritable != task.makesUpdates()) {
            throw new IOException(task.makesUpdates()
                    ? "the job is in mode update, and this result is no MongoUpdateWritable; set mongo.output.mode=merge"
                    : "a result is a MongoUpdateWritable; set mongo.output.mode=update");
        }
        BasicDBObject document = value instanceof MongoUpdateWritable update ? update(update) : document(key, value);
        CODEC.encode(new BsonBinaryWriter(buffer), document, PLAINLY);
        if (buffer.size() >= SEND_BYTES) {
            send();
        }
    }

    private static BasicDBObject update(MongoUpdateWritable update) {
        BasicDBObject options = new BasicDBObject("upsert", update.isUpsert())
                .append("multi", update.isMultiUpdate())
                .append("replace", update.isReplace());
        return new BasicDBObject("_id", update.getQuery()).append("modifiers", update.getModifiers()).append("options", options);
    }

    private BasicDBObject document(K key, V value) {
        Object id = BSONWritable.toBSON(key);
        BasicDBObject document = id == null ? new BasicDBObject() : new BasicDBObject("_id", id);
        if (value instanceof MongoOutput output) {
            output.appendAsValue(document);
        } else {
            Object converted = BSONWritable.toBSON(value);
            if (converted instanceof BSONObject fields) {
                document.putAll(fields);
            } else if (converted instanceof Map<?, ?> fields) {
                document.putAll(fields);
            } else {
                document.put("value", converted);
            }
        }
        return isFile && id != null ? document.append("_id", id) : document;
    }

    private synchronized void send() throws IOException {
        task.sendDocuments(buffer.toByteArray());
        buffer.truncateToPosition(0);
    }

    @Override
    public void close(TaskAttemptContext context) throws IOException {
        send();
    }

    @Override
    public void close(Reporter reporter) throws IOException {
        send();
    }
}
