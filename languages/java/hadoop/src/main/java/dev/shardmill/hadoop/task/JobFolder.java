package dev.shardmill.hadoop.task;

import dev.shardmill.hadoop.Jars;
import java.io.IOException;
import java.net.URI;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.LinkOption;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Stream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapreduce.JobID;
import org.apache.hadoop.mapreduce.MRConfig;
import org.apache.hadoop.mapreduce.MRJobConfig;
import org.apache.hadoop.mapreduce.split.JobSplit.TaskSplitIndex;
import org.apache.hadoop.mapreduce.split.JobSplit.TaskSplitMetaInfo;
import org.apache.hadoop.mapreduce.split.SplitMetaInfoReader;
import org.bson.BsonDocument;

/** The JVM's working folder, in which the worker has put the job's files. */
public final class JobFolder {
    public static final String SUBMISSION = ".job/submission/";
    public static final String JARS = ".job/jars/";
    static final Path SCRATCH = Path.of(".job/scratch").toAbsolutePath();

    private final JobConf job = new JobConf();
    private final Jars jars = new Jars();
    private TaskSplitMetaInfo[] splits;

    JobFolder(BsonDocument properties) throws IOException {
        properties.forEach((name, value) -> job.set(name, value.asString().getValue()));
        job.set(MRConfig.LOCAL_DIR, Files.createDirectories(SCRATCH).toString());
        job.setClass(MRJobConfig.MAP_OUTPUT_COLLECTOR_CLASS_ATTR, RunCollector.class, Object.class);
        job.setClass(MRConfig.SHUFFLE_CONSUMER_PLUGIN, RunMerger.class, Object.class);
        job.setLong(MRJobConfig.TASK_PROGRESS_REPORT_INTERVAL, 200);
        // Merges would otherwise take the runs for compressed ones.
        job.setCompressMapOutput(false);
        FileSystem.get(job).setWorkingDirectory(job.getWorkingDirectory());

        try (Stream<Path> shipped = Files.list(Files.createDirectories(Path.of(JARS)))) {
            for (Path jar : shipped.sorted().toList()) {
                jars.addWithNested(jar);
            }
        }
        localize(MRJobConfig.CACHE_FILES, MRJobConfig.CACHE_LOCALFILES, MRJobConfig.CLASSPATH_FILES);
        localize(MRJobConfig.CACHE_ARCHIVES, MRJobConfig.CACHE_LOCALARCHIVES, MRJobConfig.CLASSPATH_ARCHIVES);
    }

    /** The distributed cache's files or archives. */
    public static List<URI> cached(Configuration job, String key) {
        return job.getTrimmedStringCollection(key).stream().map(URI::create).toList();
    }

    public static String cachedName(String key, int number, URI uri) {
        return ".job/" + key + "/" + number + "/" + Path.of(uri.getPath()).getFileName();
    }

    URLClassLoader newLoader() {
        return jars.newLoader();
    }

    JobConf newConfiguration(ClassLoader classes) {
        JobConf own = new JobConf(job);
        own.setClassLoader(classes);
        return own;
    }

    TaskSplitIndex split(JobID id, int number) throws IOException {
        if (splits == null) {
            var submission = new org.apache.hadoop.fs.Path(Path.of(SUBMISSION).toUri());
            splits = SplitMetaInfoReader.readSplitMetaInfo(id, FileSystem.getLocal(job), job, submission);
        }
        return splits[number].getSplitIndex();
    }

    void clearScratch() {
        FileUtil.fullyDeleteContents(SCRATCH.toFile());
    }

    /** Links each into the working folder, and makes the job's settings name this host's copies. */
    private void localize(String key, String localKey, String classPathKey) throws IOException {
        List<String> onClassPath = Arrays.stream(job.getTrimmedStrings(classPathKey)).map(it -> new org.apache.hadoop.fs.Path(it).toUri().getPath()).toList();
        List<URI> uris = cached(job, key);
        List<String> localUris = new ArrayList<>();
        List<String> localPaths = new ArrayList<>();
        for (int number = 0; number < uris.size(); number++) {
            URI uri = uris.get(number);
            Path file = Path.of(cachedName(key, number, uri)).toAbsolutePath();
            localUris.add(file.toUri() + (uri.getFragment() == null ? "" : "#" + uri.getRawFragment()));
            Path link = Path.of(uri.getFragment() == null ? file.getFileName().toString() : uri.getFragment());
            if (key.equals(MRJobConfig.CACHE_ARCHIVES)) {
                Path unpacked = Files.createTempDirectory("archive").resolve(file.getFileName());
                Jars.unpack(file, unpacked.toFile());
                file = unpacked;
            }
            localPaths.add(file.toString());
            if (!Files.exists(link, LinkOption.NOFOLLOW_LINKS)) {
                Files.createSymbolicLink(link, file);
            }
            if (onClassPath.contains(uri.getPath())) {
                jars.add(file);
            }
        }
        if (!uris.isEmpty()) {
            job.setStrings(key, localUris.toArray(String[]::new));
            job.setStrings(localKey, localPaths.toArray(String[]::new));
        }
    }
}
