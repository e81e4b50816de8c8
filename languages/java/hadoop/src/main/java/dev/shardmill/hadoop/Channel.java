package dev.shardmill.hadoop;

import java.io.BufferedInputStream;
import java.io.FileDescriptor;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import org.bson.BsonBinaryReader;
import org.bson.BsonBinaryWriter;
import org.bson.BsonDocument;
import org.bson.codecs.BsonDocumentCodec;
import org.bson.codecs.DecoderContext;
import org.bson.codecs.EncoderContext;
import org.bson.io.BasicOutputBuffer;

/** A conversation with Shardmill, in which each message is one BSON document. */
public final class Channel {
    private static final BsonDocumentCodec CODEC = new BsonDocumentCodec();

    private final InputStream in;
    private final OutputStream out;

    public Channel(InputStream in, OutputStream out) {
        this.in = new BufferedInputStream(in);
        this.out = out;
    }

    /** Takes the standard streams for itself. What job code prints goes to standard error. */
    public static Channel overStandardStreams() {
        System.setOut(System.err);
        System.setIn(InputStream.nullInputStream());
        return new Channel(new FileInputStream(FileDescriptor.in), new FileOutputStream(FileDescriptor.out));
    }

    /** Any thread may send. */
    public synchronized void send(BsonDocument message) throws IOException {
        BasicOutputBuffer buffer = new BasicOutputBuffer();
        CODEC.encode(new BsonBinaryWriter(buffer), message, EncoderContext.builder().build());
        buffer.pipe(out);
    }

    /** Returns null once the other side has gone. */
    public BsonDocument receive() throws IOException {
        byte[] header = in.readNBytes(Integer.BYTES);
        if (header.length < Integer.BYTES) {
            return null;
        }
        byte[] bytes = Arrays.copyOf(header, ByteBuffer.wrap(header).order(ByteOrder.LITTLE_ENDIAN).getInt());
        if (in.readNBytes(bytes, header.length, bytes.length - header.length) < bytes.length - header.length) {
            return null;
        }
        return CODEC.decode(new BsonBinaryReader(ByteBuffer.wrap(bytes)), DecoderContext.builder().build());
    }
}
