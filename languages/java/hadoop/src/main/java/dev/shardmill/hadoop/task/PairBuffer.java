package dev.shardmill.hadoop.task;

import java.io.IOException;
import java.io.OutputStream;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.hadoop.io.DataInputBuffer;
import org.apache.hadoop.io.RawComparator;
import org.apache.hadoop.mapred.RawKeyValueIterator;
import org.apache.hadoop.util.Progress;

/**
 * Serialised pairs, grouped by a hash of their keys' bytes.
 *
 * <p>Keys with the same bytes are equal under any comparator. So only one of them is kept and
 * sorted, where Hadoop sorts every pair. Each value starts with its length and the place of the next
 * one of its key.
 */
final class PairBuffer extends OutputStream {
    private static final VarHandle INT = MethodHandles.byteArrayViewVarHandle(int[].class, ByteOrder.nativeOrder());
    private static final int HEADER_BYTES = 2 * Integer.BYTES;
    private static final int NONE = -1;
    /** A key's object, and its places in the table and the list. */
    private static final int BYTES_PER_KEY = 64;
    private static final long MULTIPLIER = 0x9E3779B97F4A7C15L;

    private byte[] bytes = new byte[64 * 1024];
    private int length;
    private Key[] table = new Key[1024];
    private final List<Key> keys = new ArrayList<>();
    /** Of all pairs ever added, in any order. */
    private long checksum;

    static final class Key {
        int partition;
        private long hash;
        private int start;
        private int length;
        private int firstValue = NONE;
        private int lastValue;
    }

    /** Writes a key or a value to this stream. */
    interface Serialization {
        void write() throws IOException;
    }

    void add(int partition, Serialization key, Serialization value) throws IOException {
        int keyStart = length;
        key.write();
        Key group = intern(partition, keyStart);

        int header = length;
        reserve(HEADER_BYTES);
        length += HEADER_BYTES;
        value.write();
        INT.set(bytes, header, length - header - HEADER_BYTES);
        INT.set(bytes, header + Integer.BYTES, NONE);
        if (group.firstValue == NONE) {
            group.firstValue = header;
        } else {
            INT.set(bytes, group.lastValue + Integer.BYTES, header);
        }
        group.lastValue = header;
        checksum += hash(group.hash, header + HEADER_BYTES);
    }

    /** Finds or adds the key that has just been written. */
    private Key intern(int partition, int start) {
        long hash = hash(partition, start);
        int slot = (int) hash & (table.length - 1);
        for (Key key; (key = table[slot]) != null; slot = (slot + 1) & (table.length - 1)) {
            if (key.hash == hash && key.partition == partition
                    && Arrays.equals(bytes, key.start, key.start + key.length, bytes, start, length)) {
                length = start;
                return key;
            }
        }
        Key key = new Key();
        key.partition = partition;
        key.hash = hash;
        key.start = start;
        key.length = length - start;
        table[slot] = key;
        keys.add(key);
        if (keys.size() > table.length / 2) {
            growTable();
        }
        return key;
    }

    private void growTable() {
        table = new Key[2 * table.length];
        for (Key key : keys) {
            int slot = (int) key.hash & (table.length - 1);
            while (table[slot] != null) {
                slot = (slot + 1) & (table.length - 1);
            }
            table[slot] = key;
        }
    }

    /** Of the bytes from {@code start} to the end. */
    private long hash(long seed, int start) {
        long hash = seed + 1;
        for (int at = start; at < length; at++) {
            hash = Long.rotateLeft((hash ^ bytes[at]) * MULTIPLIER, 29);
        }
        hash *= MULTIPLIER;
        return hash ^ (hash >>> 32);
    }

    long memoryBytes() {
        return length + (long) keys.size() * BYTES_PER_KEY;
    }

    long checksum() {
        return checksum;
    }

    /** By partition, and then by key. The list lasts until {@link #clear}. */
    List<Key> sorted(RawComparator<?> comparator) {
        keys.sort((a, b) -> a.partition != b.partition
                ? a.partition - b.partition
                : comparator.compare(bytes, a.start, a.length, bytes, b.start, b.length));
        return keys;
    }

    void clear() {
        length = 0;
        keys.clear();
        Arrays.fill(table, null);
    }

    /** Every pair of some keys. */
    RawKeyValueIterator pairsOf(List<Key> some) {
        return new RawKeyValueIterator() {
            private final DataInputBuffer keyBytes = new DataInputBuffer();
            private final DataInputBuffer valueBytes = new DataInputBuffer();
            private int keysBegun;
            private Key key;
            private int value = NONE;

            @Override
            public boolean next() {
                value = value == NONE ? NONE : (int) INT.get(bytes, value + Integer.BYTES);
                if (value == NONE && keysBegun < some.size()) {
                    key = some.get(keysBegun++);
                    value = key.firstValue;
                }
                return value != NONE;
            }

            @Override
            public DataInputBuffer getKey() {
                keyBytes.reset(bytes, key.start, key.length);
                return keyBytes;
            }

            @Override
            public DataInputBuffer getValue() {
                valueBytes.reset(bytes, value + HEADER_BYTES, (int) INT.get(bytes, value));
                return valueBytes;
            }

            @Override
            public Progress getProgress() {
                return null;
            }

            @Override
            public void close() {}
        };
    }

    @Override
    public void write(int one) {
        reserve(1);
        bytes[length++] = (byte) one;
    }

    @Override
    public void write(byte[] source, int start, int count) {
        reserve(count);
        System.arraycopy(source, start, bytes, length, count);
        length += count;
    }

    private void reserve(int count) {
        if (count > bytes.length - length) {
            bytes = Arrays.copyOf(bytes, Math.max(length + count, bytes.length + bytes.length / 2));
        }
    }
}
