package dev.shardmill.hadoop.task;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.RawComparator;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.Merger;
import org.apache.hadoop.mapred.RawKeyValueIterator;
import org.apache.hadoop.mapred.ShuffleConsumerPlugin;
import org.bson.BsonDocument;

/** Takes a partition's runs from the worker, and merges them by the job's comparator. */
public final class RunMerger<K, V> implements ShuffleConsumerPlugin<K, V> {
    private static final int RUNS_AT_ONCE = 100;

    private Context<K, V> context;

    @Override
    public void init(Context<K, V> context) {
        this.context = context;
    }

    @Override
    @SuppressWarnings("unchecked")
    public RawKeyValueIterator run() throws IOException {
        JobConf job = context.getJobConf();
        return Merger.merge(
                job,
                FileSystem.getLocal(job).getRaw(),
                (Class<K>) job.getMapOutputKeyClass(),
                (Class<V>) job.getMapOutputValueClass(),
                null,
                receiveRuns(),
                true,
                RUNS_AT_ONCE,
                new Path("merged"),
                (RawComparator<K>) job.getOutputKeyComparator(),
                context.getReporter(),
                null,
                null,
                null);
    }

    private static Path[] receiveRuns() throws IOException {
        List<Path> runs = new ArrayList<>();
        java.nio.file.Path file = null;
        for (BsonDocument piece; (piece = RunningTask.current().pullMessage()) != null; ) {
            if (piece.getBoolean("starts_run").getValue()) {
                file = JobFolder.SCRATCH.resolve("run" + runs.size());
                runs.add(new Path(file.toUri()));
            }
            Files.write(file, piece.getBinary("data").getData(), StandardOpenOption.CREATE, StandardOpenOption.APPEND);
        }
        return runs.toArray(Path[]::new);
    }

    @Override
    public void close() {}
}
