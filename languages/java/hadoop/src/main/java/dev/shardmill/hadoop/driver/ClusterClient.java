package dev.shardmill.hadoop.driver;

import java.io.IOException;
import java.lang.reflect.Array;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Method;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.mapreduce.Cluster;
import org.apache.hadoop.mapreduce.ClusterMetrics;
import org.apache.hadoop.mapreduce.JobID;
import org.apache.hadoop.mapreduce.JobStatus;
import org.apache.hadoop.security.authorize.AccessControlList;

/** Answers the part of Hadoop's {@code ClientProtocol} that drivers use. */
final class ClusterClient implements InvocationHandler {
    private static final String STARTED = Long.toString(System.currentTimeMillis());
    private static final AtomicInteger LAST_NUMBER = new AtomicInteger();
    private static final Map<JobID, SubmittedJob> JOBS = new ConcurrentHashMap<>();

    @Override
    public Object invoke(Object proxy, Method method, Object[] arguments) throws Exception {
        return switch (method.getName()) {
            case "getNewJobID" -> new JobID(STARTED, LAST_NUMBER.incrementAndGet());
            case "getSystemDir", "getStagingAreaDir" -> "file:" + Driver.folder().resolve("staging");
            case "getFilesystemName" -> "file:///";
            case "getQueueAdmins" -> new AccessControlList(" ");
            case "submitJob" -> submit((JobID) arguments[0], new Path((String) arguments[1]));
            case "getJobStatus" -> JOBS.containsKey(arguments[0]) ? JOBS.get(arguments[0]).status() : null;
            case "getJobCounters" -> JOBS.get(arguments[0]).counters();
            case "getAllJobs" -> JOBS.values().stream().map(SubmittedJob::status).toArray(JobStatus[]::new);
            case "killJob" -> {
                JOBS.get(arguments[0]).kill();
                yield null;
            }
            // Drivers size their jobs by these. The local runner gives the same.
            case "getClusterMetrics" -> new ClusterMetrics(0, 0, 0, 0, 0, 0, 1, 1, JOBS.size(), 1, 0, 0);
            case "getJobTrackerStatus" -> Cluster.JobTrackerStatus.RUNNING;
            case "getTaskTrackerExpiryInterval" -> 0L;
            case "setJobPriority" -> null;
            default -> none(method);
        };
    }

    static void awaitJobs() {
        JOBS.values().forEach(SubmittedJob::await);
    }

    private static JobStatus submit(JobID id, Path folder) throws Exception {
        SubmittedJob job = SubmittedJob.start(id, folder);
        JOBS.put(id, job);
        return job.status();
    }

    /** There are no reports, events or trackers to list. */
    private static Object none(Method method) throws IOException {
        if (!method.getReturnType().isArray()) {
            throw new IOException("Shardmill does not support Hadoop's " + method.getName());
        }
        return Array.newInstance(method.getReturnType().getComponentType(), 0);
    }
}
