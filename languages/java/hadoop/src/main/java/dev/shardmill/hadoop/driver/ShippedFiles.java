package dev.shardmill.hadoop.driver;

import dev.shardmill.hadoop.task.JobFolder;
import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapreduce.MRJobConfig;
import org.bson.BsonArray;
import org.bson.BsonDocument;
import org.bson.BsonString;

/** The files that a job's tasks need, under the names that {@link JobFolder} looks for. */
final class ShippedFiles {
    private final JobConf job;
    private final Map<String, Path> files = new LinkedHashMap<>();

    ShippedFiles(JobConf job, org.apache.hadoop.fs.Path submission) throws IOException {
        this.job = job;
        for (String name : List.of("job.split", "job.splitmetainfo")) {
            files.put(JobFolder.SUBMISSION + name, Path.of(submission.toUri().getPath(), name));
        }
        List<Path> jars = new ArrayList<>();
        if (job.getJar() != null) {
            jars.add(local(new org.apache.hadoop.fs.Path(job.getJar()).toUri()));
        }
        if (Driver.mainJar != null && (jars.isEmpty() || Files.mismatch(jars.get(0), Driver.mainJar) != -1)) {
            jars.add(Driver.mainJar);
        }
        for (int number = 0; number < jars.size(); number++) {
            files.put(JobFolder.JARS + number + ".jar", jars.get(number));
        }
        addCached(MRJobConfig.CACHE_FILES);
        addCached(MRJobConfig.CACHE_ARCHIVES);
    }

    BsonArray toBson() {
        BsonArray all = new BsonArray();
        files.forEach((name, path) ->
                all.add(new BsonDocument("name", new BsonString(name)).append("path", new BsonString(path.toString()))));
        return all;
    }

    private void addCached(String key) throws IOException {
        List<URI> uris = JobFolder.cached(job, key);
        for (int number = 0; number < uris.size(); number++) {
            String name = JobFolder.cachedName(key, number, uris.get(number));
            Path root = local(uris.get(number));
            try (Stream<Path> inside = Files.walk(root.toRealPath())) {
                for (Path file : inside.filter(Files::isRegularFile).toList()) {
                    files.put(Path.of(name).resolve(root.toRealPath().relativize(file)).toString(), file);
                }
            }
        }
    }

    /** A file of another file system is copied here. */
    private Path local(URI uri) throws IOException {
        org.apache.hadoop.fs.Path path = new org.apache.hadoop.fs.Path(uri.getScheme(), uri.getAuthority(), uri.getPath());
        FileSystem system = path.getFileSystem(job);
        if (system.getUri().getScheme().equals("file")) {
            return Path.of(system.makeQualified(path).toUri().getPath());
        }
        Path copy = Files.createTempDirectory(Driver.folder(), "copy").resolve("file");
        system.copyToLocalFile(false, path, new org.apache.hadoop.fs.Path(copy.toUri()), true);
        return copy;
    }
}
