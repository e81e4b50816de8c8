package dev.shardmill.hadoop.task;

import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.util.Arrays;
import java.util.List;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.io.serializer.SerializationFactory;
import org.apache.hadoop.io.serializer.Serializer;
import org.apache.hadoop.mapred.Counters.Counter;
import org.apache.hadoop.mapred.IFile;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.MapOutputCollector;
import org.apache.hadoop.mapred.Merger;
import org.apache.hadoop.mapred.RawKeyValueIterator;
import org.apache.hadoop.mapred.Task;
import org.apache.hadoop.mapreduce.TaskCounter;

/** Sorts and combines what a map emits, and sends the worker a run for each partition whenever memory is full. */
public final class RunCollector<K, V> implements MapOutputCollector<K, V> {
    private static final int PIECE_BYTES = 60 * 1024;
    /** A buffer that grows is held twice for a moment, and job code needs the rest. */
    private static final long BUFFER_BYTES = Math.min(Runtime.getRuntime().maxMemory() / 6, 256L << 20);

    private final PairBuffer pairs = new PairBuffer();
    private JobConf job;
    private Task.TaskReporter reporter;
    private Class<K> keyClass;
    private Class<V> valueClass;
    private Serializer<K> keys;
    private Serializer<V> values;
    private int partitions;
    private Task.CombinerRunner<K, V> combiner;
    private long emitted;
    private int spills;

    @Override
    @SuppressWarnings("unchecked")
    public void init(Context context) throws IOException, ClassNotFoundException {
        job = context.getJobConf();
        reporter = context.getReporter();
        partitions = job.getNumReduceTasks();
        keyClass = (Class<K>) job.getMapOutputKeyClass();
        valueClass = (Class<V>) job.getMapOutputValueClass();
        keys = serializer(keyClass);
        values = serializer(valueClass);
        Counter combined = reporter.getCounter(TaskCounter.COMBINE_INPUT_RECORDS);
        combiner = Task.CombinerRunner.create(job, context.getMapTask().getTaskID(), combined, reporter, null);
    }

    private <T> Serializer<T> serializer(Class<T> kind) throws IOException {
        Serializer<T> serializer = new SerializationFactory(job).getSerializer(kind);
        if (serializer == null) {
            throw new IOException("map's output is declared as " + kind.getName() + ", which is no Writable");
        }
        serializer.open(pairs);
        return serializer;
    }

    @Override
    public synchronized void collect(K key, V value, int partition) throws IOException {
        checkClass("key", keyClass, key);
        checkClass("value", valueClass, value);
        if (partition < 0 || partition >= partitions) {
            throw new IOException("Illegal partition for " + key + " (" + partition + ")");
        }
        pairs.add(partition, () -> keys.serialize(key), () -> values.serialize(value));
        if (++emitted % 1024 == 1) {
            reporter.progress();
        }
        if (pairs.memoryBytes() >= BUFFER_BYTES) {
            flush();
        }
    }

    /** In Hadoop's words, since that is what users will search for. */
    private static void checkClass(String what, Class<?> expected, Object found) throws IOException {
        if (found.getClass() != expected) {
            throw new IOException(
                    "Type mismatch in " + what + " from map: expected " + expected.getName() + ", received " + found.getClass().getName());
        }
    }

    @Override
    public synchronized void flush() throws IOException {
        List<PairBuffer.Key> sorted = pairs.sorted(job.getOutputKeyComparator());
        for (int start = 0, end = 0; start < sorted.size(); start = end) {
            int partition = sorted.get(start).partition();
            while (end < sorted.size() && sorted.get(end).partition() == partition) {
                end++;
            }
            sendRun(partition, pairs.pairsOf(sorted.subList(start, end)));
        }
        pairs.clear();
        spills++;
        reporter.getCounter(TaskCounter.MAP_OUTPUT_RECORDS).setValue(emitted);
        RunningTask.current().setChecksum(pairs.checksum());
    }

    private void sendRun(int partition, RawKeyValueIterator run) throws IOException {
        try (FSDataOutputStream out = new FSDataOutputStream(new BufferedOutputStream(pieces(partition), PIECE_BYTES), null)) {
            Counter written = combiner == null ? null : reporter.getCounter(TaskCounter.COMBINE_OUTPUT_RECORDS);
            IFile.Writer<K, V> writer = new IFile.Writer<>(job, out, keyClass, valueClass, null, written);
            if (combiner == null) {
                Merger.writeFile(run, writer, reporter, job);
            } else {
                combiner.combine(run, writer::append);
            }
            writer.close();
        } catch (InterruptedException | ClassNotFoundException failure) {
            throw new IOException(failure);
        }
    }

    private OutputStream pieces(int partition) {
        return new OutputStream() {
            @Override
            public void write(int one) throws IOException {
                write(new byte[] {(byte) one}, 0, 1);
            }

            @Override
            public void write(byte[] bytes, int start, int count) throws IOException {
                for (int at = start; at < start + count; at += PIECE_BYTES) {
                    byte[] piece = Arrays.copyOfRange(bytes, at, Math.min(at + PIECE_BYTES, start + count));
                    RunningTask.current().sendPiece(partition, spills, piece);
                }
            }
        };
    }

    @Override
    public void close() {}
}
