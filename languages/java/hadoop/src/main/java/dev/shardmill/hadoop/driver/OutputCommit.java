package dev.shardmill.hadoop.driver;

import java.io.IOException;
import java.util.List;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.JobContextImpl;
import org.apache.hadoop.mapred.TaskAttemptContextImpl;
import org.apache.hadoop.mapred.TaskAttemptID;
import org.apache.hadoop.mapreduce.JobContext;
import org.apache.hadoop.mapreduce.JobID;
import org.apache.hadoop.mapreduce.JobStatus;
import org.apache.hadoop.mapreduce.OutputCommitter;
import org.apache.hadoop.mapreduce.OutputFormat;
import org.apache.hadoop.mapreduce.TaskType;
import org.apache.hadoop.util.ReflectionUtils;

/**
 * Publishes what one of Hadoop's own output formats has written.
 *
 * <p>Tasks leave their files uncommitted. Once the whole job has succeeded, this commits those of
 * the attempts that Shardmill has accepted, and the committer removes the rest.
 */
final class OutputCommit {
    private final JobConf job;
    private final JobContext context;
    private final OutputCommitter committer;

    private OutputCommit(JobID id, JobConf job) throws Exception {
        this.job = job;
        context = new JobContextImpl(job, id);
        committer = committerFor(new TaskAttemptID(id.getJtIdentifier(), id.getId(), TaskType.MAP, 0, 0));
    }

    static OutputCommit setUp(JobID id, JobConf job) throws Exception {
        OutputCommit commit = new OutputCommit(id, job);
        commit.committer.setupJob(commit.context);
        return commit;
    }

    static boolean usesNewApi(JobConf job) {
        return job.getNumReduceTasks() == 0 ? job.getUseNewMapper() : job.getUseNewReducer();
    }

    void commit(List<String> attempts) throws IOException {
        for (String name : attempts) {
            TaskAttemptID attempt = TaskAttemptID.forName(name);
            TaskAttemptContextImpl task = new TaskAttemptContextImpl(job, attempt);
            OutputCommitter own = committerFor(attempt);
            if (!own.needsTaskCommit(task)) {
                throw new IOException("what " + name + " wrote is not here; workers and this host must share the output's file system");
            }
            own.commitTask(task);
        }
        committer.commitJob(context);
    }

    void abort(JobStatus.State state) {
        try {
            committer.abortJob(context, state);
        } catch (IOException failure) {
            System.err.println("warning: the job's temporary output was not removed: " + failure);
        }
    }

    private OutputCommitter committerFor(TaskAttemptID attempt) throws IOException {
        if (!usesNewApi(job)) {
            return job.getOutputCommitter();
        }
        try {
            OutputFormat<?, ?> format = ReflectionUtils.newInstance(context.getOutputFormatClass(), job);
            return format.getOutputCommitter(new TaskAttemptContextImpl(job, attempt));
        } catch (ClassNotFoundException | InterruptedException failure) {
            throw new IOException(failure);
        }
    }
}
