package dev.shardmill.pig;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.CharacterCodingException;
import java.nio.charset.StandardCharsets;
import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.pig.data.BagFactory;
import org.apache.pig.data.DataBag;
import org.apache.pig.data.DataByteArray;
import org.apache.pig.data.DataType;
import org.apache.pig.data.Tuple;
import org.apache.pig.data.TupleFactory;
import org.apache.pig.impl.logicalLayer.schema.Schema;
import org.apache.pig.impl.logicalLayer.schema.Schema.FieldSchema;
import org.bson.BsonBinary;
import org.bson.BsonDocument;
import org.bson.BsonValue;
import org.bson.RawBsonDocument;
import org.bson.codecs.BsonDocumentCodec;
import org.bson.io.BasicOutputBuffer;
import org.joda.time.DateTime;
import org.joda.time.DateTimeZone;

/** Pig's objects in the encoding that {@code codec.rs} describes. */
final class Values {
    private Values() {}

    static Tuple decodeRow(byte[] row, Schema schema) {
        return tuple(ByteBuffer.wrap(row).order(ByteOrder.LITTLE_ENDIAN), schema);
    }

    private static Tuple tuple(ByteBuffer in, Schema schema) {
        Tuple tuple = TupleFactory.getInstance().newTuple();
        for (int at = 0, count = in.getInt(); at < count; at++) {
            tuple.append(value(in, schema != null && at < schema.size() ? schema.getFields().get(at) : null));
        }
        return tuple;
    }

    /** Text that has no declared type is a bytearray. */
    private static Object value(ByteBuffer in, FieldSchema field) {
        return switch (in.get()) {
            case '0' -> null;
            case '?' -> in.get() != 0;
            case 'i' -> in.getInt();
            case 'l' -> in.getLong();
            case 'f' -> in.getFloat();
            case 'd' -> in.getDouble();
            case '@' -> new DateTime(in.getLong(), DateTimeZone.forOffsetMillis(1000 * in.getInt()));
            case '"' -> field != null && field.type == DataType.BYTEARRAY ? new DataByteArray(text(in)) : text(in);
            case '(' -> tuple(in, Schemas.fieldsOf(field));
            case '{' -> {
                DataBag bag = BagFactory.getInstance().newDefaultBag();
                for (int count = in.getInt(); count > 0; count--) {
                    in.get();
                    bag.add(tuple(in, Schemas.fieldsOf(field)));
                }
                yield bag;
            }
            case '[' -> {
                Map<String, Object> map = new LinkedHashMap<>();
                for (int count = in.getInt(); count > 0; count--) {
                    map.put(text(in), value(in, null));
                }
                yield map;
            }
            default -> {
                BsonValue other = new RawBsonDocument(bytes(in, in.getInt(in.position()))).get("");
                yield other.isBinary() ? new DataByteArray(other.asBinary().getData())
                        : other.isDecimal128() ? other.asDecimal128().getValue().bigDecimalValue()
                        : other.isObjectId() ? other.asObjectId().getValue().toHexString()
                        : other.toString();
            }
        };
    }

    private static byte[] bytes(ByteBuffer in, int count) {
        byte[] bytes = new byte[count];
        in.get(bytes);
        return bytes;
    }

    private static String text(ByteBuffer in) {
        return new String(bytes(in, in.getInt()), StandardCharsets.UTF_8);
    }

    /** As a row of one value. */
    static byte[] encode(Object value) throws IOException {
        BasicOutputBuffer out = new BasicOutputBuffer();
        out.writeInt32(1);
        write(value, out);
        return out.toByteArray();
    }

    private static void write(Object value, BasicOutputBuffer out) throws IOException {
        switch (DataType.findType(value)) {
            case DataType.NULL -> out.write('0');
            case DataType.BOOLEAN -> tagged('?', out).write((Boolean) value ? 1 : 0);
            case DataType.INTEGER -> tagged('i', out).writeInt32((Integer) value);
            case DataType.LONG -> tagged('l', out).writeInt64((Long) value);
            case DataType.FLOAT -> tagged('f', out).writeInt32(Float.floatToRawIntBits((Float) value));
            case DataType.DOUBLE -> tagged('d', out).writeDouble((Double) value);
            case DataType.CHARARRAY, DataType.BIGINTEGER, DataType.BIGDECIMAL -> writeText(value.toString(), tagged('"', out));
            case DataType.BYTEARRAY -> writeBytes(((DataByteArray) value).get(), out);
            case DataType.DATETIME -> {
                DateTime date = (DateTime) value;
                tagged('@', out).writeInt64(date.getMillis());
                out.writeInt32(date.getZone().getOffset(date) / 1000);
            }
            case DataType.TUPLE -> writeAll(((Tuple) value).getAll(), ((Tuple) value).size(), tagged('(', out));
            case DataType.BAG -> writeAll((DataBag) value, ((DataBag) value).size(), tagged('{', out));
            case DataType.MAP -> {
                tagged('[', out).writeInt32(((Map<?, ?>) value).size());
                for (Map.Entry<?, ?> entry : ((Map<?, ?>) value).entrySet()) {
                    writeText(entry.getKey().toString(), out);
                    write(entry.getValue(), out);
                }
            }
            default -> throw new IOException("the function returned a " + value.getClass().getName() + ", which is no type of Pig's");
        }
    }

    private static BasicOutputBuffer tagged(char tag, BasicOutputBuffer out) {
        out.write(tag);
        return out;
    }

    private static void writeAll(Iterable<?> items, long count, BasicOutputBuffer out) throws IOException {
        out.writeInt32((int) count);
        for (Object item : items) {
            write(item, out);
        }
    }

    private static void writeText(String text, BasicOutputBuffer out) {
        byte[] bytes = text.getBytes(StandardCharsets.UTF_8);
        out.writeInt32(bytes.length);
        out.writeBytes(bytes);
    }

    /** Shardmill holds a bytearray as text if it can. */
    private static void writeBytes(byte[] bytes, BasicOutputBuffer out) {
        try {
            String text = StandardCharsets.UTF_8.newDecoder().decode(ByteBuffer.wrap(bytes)).toString();
            writeText(text, tagged('"', out));
        } catch (CharacterCodingException notText) {
            ByteBuffer datum = new RawBsonDocument(new BsonDocument("", new BsonBinary(bytes)), new BsonDocumentCodec()).getByteBuffer().asNIO();
            tagged('B', out).writeBytes(datum.array(), datum.position(), datum.remaining());
        }
    }
}
