package dev.shardmill.hadoop;

import java.io.File;
import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.util.RunJar;

/** A job's own class path. */
public final class Jars {
    private static final Pattern NESTED = Pattern.compile("(?:classes/|lib/).*");

    private final List<URL> urls = new ArrayList<>();

    public void add(Path jar) throws IOException {
        urls.add(jar.toUri().toURL());
    }

    /** As in Hadoop, the main jar may hold further jars in lib/, and classes in classes/. */
    public void addWithNested(Path jar) throws IOException {
        add(jar);
        Path unpacked = Files.createTempDirectory("unpacked");
        RunJar.unJar(jar.toFile(), unpacked.toFile(), NESTED);
        add(Files.createDirectories(unpacked.resolve("classes")));
        try (Stream<Path> nested = Files.list(Files.createDirectories(unpacked.resolve("lib")))) {
            for (Path library : nested.sorted().toList()) {
                add(library);
            }
        }
    }

    /** Shardmill's classes and libraries come first, so that those which a jar bundles are passed over. */
    public URLClassLoader newLoader() {
        return new URLClassLoader(urls.toArray(URL[]::new), Jars.class.getClassLoader());
    }

    public static void unpack(Path archive, File folder) throws IOException {
        String name = archive.getFileName().toString().toLowerCase();
        if (name.endsWith(".jar") || name.endsWith(".zip")) {
            FileUtil.unZip(archive.toFile(), folder);
        } else {
            FileUtil.unTar(archive.toFile(), folder);
        }
    }
}
