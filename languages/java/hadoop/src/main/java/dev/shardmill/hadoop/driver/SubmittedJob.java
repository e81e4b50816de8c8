package dev.shardmill.hadoop.driver;

import dev.shardmill.hadoop.Channel;
import dev.shardmill.hadoop.task.CounterNames;
import java.io.IOException;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.Channels;
import java.nio.channels.SocketChannel;
import java.util.concurrent.CompletableFuture;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapreduce.Counters;
import org.apache.hadoop.mapreduce.JobID;
import org.apache.hadoop.mapreduce.JobPriority;
import org.apache.hadoop.mapreduce.JobStatus;
import org.apache.hadoop.mapreduce.JobStatus.State;
import org.bson.BsonBoolean;
import org.bson.BsonDocument;
import org.bson.BsonString;

/**
 * One job, which has a connection to Shardmill to itself. We send the job, and get one answer when
 * it has ended. To shut our side cancels it.
 */
final class SubmittedJob {
    private final JobID id;
    private final JobConf job;
    private final SocketChannel socket;
    private final long started = System.currentTimeMillis();
    private final CompletableFuture<Ending> ending = new CompletableFuture<>();

    private record Ending(State state, String error, Counters counters, long time) {
        Ending(State state, String error, Counters counters) {
            this(state, error, counters, System.currentTimeMillis());
        }
    }

    private SubmittedJob(JobID id, JobConf job) throws IOException {
        this.id = id;
        this.job = job;
        socket = SocketChannel.open(UnixDomainSocketAddress.of(Driver.folder().resolve("socket")));
    }

    /** {@code folder} is where Hadoop's client has put the job. */
    static SubmittedJob start(JobID id, Path folder) throws Exception {
        JobConf job = new JobConf(false);
        job.addResource(folder.getFileSystem(job).open(new Path(folder, "job.xml")));
        JobRequest request = new JobRequest(id, job, folder);
        BsonDocument message = request.toBson();
        OutputCommit commit = request.writesDocuments() ? null : OutputCommit.setUp(id, job);
        SubmittedJob submitted = new SubmittedJob(id, job);
        new Thread(() -> submitted.ending.complete(submitted.run(message, commit)), id.toString()).start();
        return submitted;
    }

    private Ending run(BsonDocument request, OutputCommit commit) {
        Ending ending;
        try (socket) {
            Channel channel = new Channel(Channels.newInputStream(socket), Channels.newOutputStream(socket));
            channel.send(request);
            ending = finish(channel.receive(), commit);
        } catch (Exception | LinkageError failure) {
            System.err.println("error: the output of " + id + " was not committed: " + failure);
            ending = new Ending(State.FAILED, failure.toString(), new Counters());
        }
        if (commit != null && ending.state != State.SUCCEEDED) {
            commit.abort(ending.state);
        }
        return ending;
    }

    private static Ending finish(BsonDocument answer, OutputCommit commit) throws IOException {
        if (answer == null) {
            throw new IOException("shardmill has ended");
        }
        Counters counters = CounterNames.fromBson(answer.getDocument("counters"));
        if (answer.get("error") instanceof BsonString error) {
            boolean isCancelled = answer.getBoolean("is_cancelled", BsonBoolean.FALSE).getValue();
            return new Ending(isCancelled ? State.KILLED : State.FAILED, error.getValue(), counters);
        }
        if (commit != null) {
            commit.commit(answer.getArray("attempts").stream().map(it -> it.asString().getValue()).toList());
        }
        return new Ending(State.SUCCEEDED, "", counters);
    }

    JobStatus status() {
        Ending ended = ending.getNow(null);
        float progress = ended == null ? 0 : 1;
        State state = ended == null ? State.RUNNING : ended.state;
        return new JobStatus(
                id, 1, progress, progress, progress, state, JobPriority.NORMAL, job.getUser(), job.getJobName(), "", "") {
            {
                setStartTime(started);
                if (ended != null) {
                    setFinishTime(ended.time);
                    setFailureInfo(ended.error);
                }
            }
        };
    }

    Counters counters() {
        return ending.isDone() ? ending.join().counters : new Counters();
    }

    void kill() throws IOException {
        if (socket.isOpen()) {
            socket.shutdownOutput();
        }
        await();
    }

    void await() {
        ending.join();
    }
}
