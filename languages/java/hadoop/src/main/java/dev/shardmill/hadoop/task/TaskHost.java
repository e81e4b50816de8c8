package dev.shardmill.hadoop.task;

import dev.shardmill.hadoop.Channel;
import java.io.IOException;
import java.net.URLClassLoader;
import org.apache.hadoop.mapred.HostedTasks;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.Task;
import org.apache.hadoop.mapred.TaskAttemptID;
import org.apache.hadoop.mapreduce.JobID;
import org.apache.hadoop.mapreduce.TaskType;
import org.bson.BsonBoolean;
import org.bson.BsonDocument;
import org.bson.BsonString;

/** The main class of a worker's JVM. {@code wire.rs} describes its messages. */
public final class TaskHost {
    private final Channel channel;
    private final JobFolder folder;
    private final JobID job;

    private TaskHost(Channel channel, BsonDocument description) throws IOException {
        this.channel = channel;
        folder = new JobFolder(description.getDocument("configuration"));
        job = JobID.forName(description.getString("id").getValue());
    }

    public static void main(String[] arguments) throws IOException {
        Channel channel = Channel.overStandardStreams();
        try {
            TaskHost host = new TaskHost(channel, channel.receive());
            for (BsonDocument request; (request = channel.receive()) != null; ) {
                host.run(request);
            }
        } catch (Throwable thrown) {
            channel.send(new BsonDocument("failure", new BsonString(Failures.describe(thrown, RunningTask.place())))
                    .append("is_out_of_memory", BsonBoolean.valueOf(Failures.isOutOfMemory(thrown))));
        }
        // Job code may have left threads behind.
        Runtime.getRuntime().halt(0);
    }

    /** Each task gets the job's classes afresh, so that their static fields start as they would on a cluster. */
    private void run(BsonDocument request) throws Exception {
        boolean isMap = request.getBoolean("is_map").getValue();
        TaskAttemptID attempt = new TaskAttemptID(
                job.getJtIdentifier(),
                job.getId(),
                isMap ? TaskType.MAP : TaskType.REDUCE,
                request.getNumber("number").intValue(),
                request.getNumber("attempt").intValue());
        try (URLClassLoader classes = folder.newLoader()) {
            Thread.currentThread().setContextClassLoader(classes);
            JobConf configuration = folder.newConfiguration(classes);
            RunningTask running = RunningTask.begin(channel, request);
            Task task = isMap
                    ? HostedTasks.map(attempt, folder.split(job, request.getNumber("split").intValue()))
                    : HostedTasks.reduce(attempt);
            HostedTasks.Outcome outcome = HostedTasks.run(task, configuration, running::report);
            running.end(attempt, outcome);
            folder.clearScratch();
        }
    }
}
