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
 * sorted, where Hadoop sorts every pair.
 *
 * <p>All is in one array, so that adding a pair seldom misses the processor's cache. A key starts with
 * its length, its partition and the place of its last value, and its first value follows it. A value
 * starts with its length, how often it came in a row, and the place of the next one.
 */
final class PairBuffer extends OutputStream {
    private static final VarHandle INT = MethodHandles.byteArrayViewVarHandle(int[].class, ByteOrder.nativeOrder());
    private static final int PARTITION = Integer.BYTES;
    private static final int REPEATS = Integer.BYTES;
    private static final int LINK = 2 * Integer.BYTES;
    private static final int HEADER_BYTES = 3 * Integer.BYTES;
    private static final int NONE = -1;
    /** A key's places in the table and in the sorted list. */
    private static final int BYTES_PER_KEY = 56;
    private static final long MULTIPLIER = 0x9E3779B97F4A7C15L;

    private byte[] bytes = new byte[64 * 1024];
    private int length;
    /** Each is 0, or has half of a key's hash above its place plus one. */
    private long[] table = new long[1024];
    private int keys;
    /** Of all pairs ever added, in any order. */
    private long checksum;

    record Key(int partition, int place) {}

    /** Writes a key or a value to this stream. */
    interface Serialization {
        void write() throws IOException;
    }

    void add(int partition, Serialization key, Serialization value) throws IOException {
        int newKey = append(key, partition);
        long hash = hash(partition, newKey + HEADER_BYTES);
        int keptKey = intern(newKey, (int) hash);
        int newValue = append(value, 1);
        checksum += hash(hash, newValue + HEADER_BYTES);

        int last = number(keptKey + LINK);
        if (last != NONE && isSame(last, newValue) && number(last + REPEATS) < Integer.MAX_VALUE) {
            length = newValue;
            INT.set(bytes, last + REPEATS, number(last + REPEATS) + 1);
            return;
        }
        if (last != NONE) {
            INT.set(bytes, last + LINK, newValue);
        }
        INT.set(bytes, keptKey + LINK, newValue);
    }

    /** Writes a key with its partition, or a value with its count, and returns its place. */
    private int append(Serialization item, int second) throws IOException {
        int place = length;
        reserve(HEADER_BYTES);
        length += HEADER_BYTES;
        item.write();
        INT.set(bytes, place, length - place - HEADER_BYTES);
        INT.set(bytes, place + Integer.BYTES, second);
        INT.set(bytes, place + LINK, NONE);
        return place;
    }

    private int number(int place) {
        return (int) INT.get(bytes, place);
    }

    private int end(int item) {
        return item + HEADER_BYTES + number(item);
    }

    private boolean isSame(int a, int b) {
        return Arrays.equals(bytes, a + HEADER_BYTES, end(a), bytes, b + HEADER_BYTES, end(b));
    }

    /** Drops the key that has just been written if there is one like it. Returns the one that is kept. */
    private int intern(int key, int hash) {
        int slot = hash & (table.length - 1);
        for (long entry; (entry = table[slot]) != 0; slot = (slot + 1) & (table.length - 1)) {
            int other = (int) entry - 1;
            if (entry >> 32 == hash && number(other + PARTITION) == number(key + PARTITION) && isSame(other, key)) {
                length = key;
                return other;
            }
        }
        table[slot] = (long) hash << 32 | key + 1;
        if (++keys > table.length / 2) {
            growTable();
        }
        return key;
    }

    private void growTable() {
        long[] old = table;
        table = new long[2 * old.length];
        for (long entry : old) {
            int slot = (int) (entry >> 32) & (table.length - 1);
            while (entry != 0 && table[slot] != 0) {
                slot = (slot + 1) & (table.length - 1);
            }
            table[slot] |= entry;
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
        return length + (long) keys * BYTES_PER_KEY;
    }

    long checksum() {
        return checksum;
    }

    /** By partition, then by key, and then in the order that they came. They last until {@link #clear}. */
    List<Key> sorted(RawComparator<?> comparator) {
        List<Key> all = new ArrayList<>(keys);
        for (int place : Arrays.stream(table).filter(entry -> entry != 0).mapToInt(entry -> (int) entry - 1).sorted().toArray()) {
            all.add(new Key(number(place + PARTITION), place));
        }
        all.sort((a, b) -> a.partition != b.partition
                ? a.partition - b.partition
                : comparator.compare(bytes, a.place + HEADER_BYTES, number(a.place), bytes, b.place + HEADER_BYTES, number(b.place)));
        return all;
    }

    void clear() {
        length = 0;
        keys = 0;
        Arrays.fill(table, 0);
    }

    /** Every pair of some keys. */
    RawKeyValueIterator pairsOf(List<Key> some) {
        return new RawKeyValueIterator() {
            private final DataInputBuffer keyBytes = new DataInputBuffer();
            private final DataInputBuffer valueBytes = new DataInputBuffer();
            private int keysBegun;
            private int key;
            private int value = NONE;
            private long given;

            @Override
            public boolean next() {
                if (value != NONE && ++given <= number(value + REPEATS)) {
                    return true;
                }
                given = 1;
                value = value == NONE ? NONE : number(value + LINK);
                if (value == NONE && keysBegun < some.size()) {
                    key = some.get(keysBegun++).place;
                    value = end(key);
                }
                return value != NONE;
            }

            @Override
            public DataInputBuffer getKey() {
                keyBytes.reset(bytes, key + HEADER_BYTES, number(key));
                return keyBytes;
            }

            @Override
            public DataInputBuffer getValue() {
                valueBytes.reset(bytes, value + HEADER_BYTES, number(value));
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
