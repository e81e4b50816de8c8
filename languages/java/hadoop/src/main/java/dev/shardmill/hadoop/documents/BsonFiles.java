package dev.shardmill.hadoop.documents;

import java.io.IOException;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.PathFilter;
import org.apache.hadoop.util.ReflectionUtils;

/** What the formats for BSON files share. */
public final class BsonFiles {
    private BsonFiles() {}

    /** Those of {@code listed} that the job's filter accepts, in order of name. */
    public static List<Path> accepted(FileStatus[] listed, Configuration job) {
        Class<? extends PathFilter> kind = job.getClass("bson.pathfilter.class", null, PathFilter.class);
        PathFilter filter = kind == null ? path -> true : ReflectionUtils.newInstance(kind, job);
        return Arrays.stream(listed).map(FileStatus::getPath).filter(filter::accept).sorted().toList();
    }

    public static Map<String, String> inputSettings(List<Path> files) {
        String places = files.stream().map(BsonFiles::place).collect(Collectors.joining("\n"));
        return Map.of("mongo.input.uri", places, "mongo.job.input.format", "bson", "bson.pathfilter.class", "");
    }

    public static Map<String, String> outputSettings(Configuration job) throws IOException {
        String file = job.get("mapred.output.file");
        String folder = job.get("mapreduce.output.fileoutputformat.outputdir");
        if (file == null && folder == null) {
            throw new IOException("the job names no output folder");
        }
        Path path = new Path(file == null ? folder : file);
        return Map.of(
                "mongo.output.uri", place(path.getFileSystem(job).makeQualified(path)),
                "mongo.job.output.format", "bson",
                "shardmill.output.single_file", Boolean.toString(file != null));
    }

    private static String place(Path path) {
        return "file".equals(path.toUri().getScheme()) ? path.toUri().getPath() : path.toString().replaceFirst("^s3[an]:", "s3:");
    }
}
