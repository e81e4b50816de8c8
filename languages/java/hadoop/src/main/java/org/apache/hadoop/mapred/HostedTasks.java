package org.apache.hadoop.mapred;

import java.io.IOException;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Proxy;
import java.util.function.Consumer;
import org.apache.hadoop.mapreduce.split.JobSplit.TaskSplitIndex;

/**
 * Hadoop's tasks, which here stop short of committing their output. This class is in Hadoop's
 * package because what it needs of them is not public.
 */
public final class HostedTasks {
    public record Outcome(Counters counters, boolean needsCommit) {}

    private HostedTasks() {}

    public static Task map(TaskAttemptID attempt, TaskSplitIndex split) {
        return new MapTask("", attempt, attempt.getTaskID().getId(), split, 1) {
            @Override
            public void done(TaskUmbilicalProtocol umbilical, TaskReporter reporter) throws InterruptedException {
                stopReporting(this, reporter);
            }
        };
    }

    public static Task reduce(TaskAttemptID attempt) {
        return new ReduceTask("", attempt, attempt.getTaskID().getId(), 1, 1) {
            @Override
            public void done(TaskUmbilicalProtocol umbilical, TaskReporter reporter) throws InterruptedException {
                stopReporting(this, reporter);
            }
        };
    }

    /** Another thread calls {@code onProgress} now and then, for as long as the task gets on. */
    public static Outcome run(Task task, JobConf job, Consumer<Counters> onProgress)
            throws IOException, ClassNotFoundException, InterruptedException {
        task.setUser(job.getUser());
        task.localizeConfiguration(job);
        task.setConf(job);
        task.run(job, umbilical(() -> onProgress.accept(task.getCounters())));
        return new Outcome(task.getCounters(), task.isCommitRequired());
    }

    private static void stopReporting(Task task, Task.TaskReporter reporter) throws InterruptedException {
        task.setTaskDone();
        reporter.stopCommunicationThread();
    }

    /** An update with no status only asks whether the task is still wanted. */
    private static TaskUmbilicalProtocol umbilical(Runnable onProgress) {
        InvocationHandler handler = (proxy, method, arguments) -> {
            if (!method.getName().equals("statusUpdate")) {
                return null;
            }
            if (arguments[1] != null) {
                onProgress.run();
            }
            AMFeedback feedback = new AMFeedback();
            feedback.setTaskFound(true);
            return feedback;
        };
        Class<?>[] protocols = {TaskUmbilicalProtocol.class};
        return (TaskUmbilicalProtocol) Proxy.newProxyInstance(Task.class.getClassLoader(), protocols, handler);
    }
}
