package dev.shardmill.hadoop.task;

import dev.shardmill.hadoop.Channel;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import org.apache.hadoop.mapred.Counters;
import org.apache.hadoop.mapred.HostedTasks;
import org.apache.hadoop.mapred.TaskAttemptID;
import org.apache.hadoop.mapreduce.TaskCounter;
import org.bson.BsonBinary;
import org.bson.BsonBoolean;
import org.bson.BsonDocument;
import org.bson.BsonInt32;
import org.bson.BsonInt64;
import org.bson.BsonString;
import org.bson.RawBsonDocument;

/** The task that this JVM is running. Hadoop makes its readers and writers by reflection, so they find it here. */
public final class RunningTask {
    private static final int MAX_SHOWN_CHARACTERS = 200;
    private static volatile RunningTask current;

    private final Channel channel;
    private final BsonDocument request;
    /** The one that map has, if any. */
    private ByteBuffer document;
    private long checksum;

    private RunningTask(Channel channel, BsonDocument request) {
        this.channel = channel;
        this.request = request;
    }

    static RunningTask begin(Channel channel, BsonDocument request) {
        current = new RunningTask(channel, request);
        return current;
    }

    static RunningTask current() {
        return current;
    }

    public static RunningTask readingDocuments() {
        return having("reads_documents", "input");
    }

    public static RunningTask writingDocuments() {
        return having("writes_documents", "output");
    }

    private static RunningTask having(String flag, String side) {
        if (current == null || !current.request.getBoolean(flag).getValue()) {
            throw new IllegalStateException("a format of mongo-hadoop's must be the job's own " + side + " format, and not be inside another");
        }
        return current;
    }

    /** Starts a message about a failure. */
    static String place() {
        if (current == null) {
            return "";
        }
        String side = current.request.getBoolean("is_map").getValue() ? "map" : "reduce";
        ByteBuffer bytes = current.document;
        if (bytes == null) {
            return side + " failed: ";
        }
        BsonDocument whole = new RawBsonDocument(bytes.array(), bytes.arrayOffset(), bytes.capacity());
        String shown = (whole.containsKey("_id") ? new BsonDocument("_id", whole.get("_id")) : whole).toString();
        return "map failed on the document " + shown.substring(0, Math.min(shown.length(), MAX_SHOWN_CHARACTERS)) + ": ";
    }

    public boolean makesUpdates() {
        return request.getBoolean("makes_updates").getValue();
    }

    public void setDocument(ByteBuffer document) {
        this.document = document;
    }

    /** Some more documents, end to end, or null at their end. */
    public byte[] pull() throws IOException {
        BsonDocument more = pullMessage();
        return more == null ? null : more.getBinary("data").getData();
    }

    BsonDocument pullMessage() throws IOException {
        channel.send(new BsonDocument("pull", BsonBoolean.TRUE));
        BsonDocument more = channel.receive();
        if (more == null) {
            throw new IOException("the worker has gone");
        }
        return more.containsKey("data") ? more : null;
    }

    public void sendDocuments(byte[] documents) throws IOException {
        channel.send(new BsonDocument("documents", new BsonBinary(documents)));
    }

    void sendPiece(int partition, int spill, byte[] piece) throws IOException {
        channel.send(new BsonDocument("piece", new BsonBinary(piece))
                .append("partition", new BsonInt32(partition))
                .append("spill", new BsonInt32(spill)));
    }

    void setChecksum(long checksum) {
        this.checksum = checksum;
    }

    /** Hadoop calls this only while the task is getting on. */
    void report(Counters counters) {
        try {
            channel.send(progress(counters));
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
    }

    void end(TaskAttemptID attempt, HostedTasks.Outcome outcome) throws IOException {
        Counters counters = outcome.counters();
        channel.send(progress(counters));
        BsonDocument done = new BsonDocument("counters", CounterNames.toBson(counters))
                .append("checksum", new BsonInt64(checksum))
                .append("emitted", count(counters, TaskCounter.MAP_OUTPUT_RECORDS))
                .append("reduced", count(counters, TaskCounter.REDUCE_OUTPUT_RECORDS));
        if (outcome.needsCommit()) {
            done.put("uncommitted", new BsonString(attempt.toString()));
        }
        channel.send(done);
        current = null;
    }

    private static BsonDocument progress(Counters counters) {
        return new BsonDocument("mapped", count(counters, TaskCounter.MAP_INPUT_RECORDS));
    }

    private static BsonInt64 count(Counters counters, TaskCounter counter) {
        return new BsonInt64(counters.findCounter(counter).getValue());
    }
}
