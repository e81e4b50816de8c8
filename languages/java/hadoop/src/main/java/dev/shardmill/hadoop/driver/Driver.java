package dev.shardmill.hadoop.driver;

import java.nio.file.Path;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.mapreduce.util.ConfigUtil;
import org.apache.hadoop.util.RunJar;

/** The main class of {@code shardmill jar}. Its arguments are those of {@code hadoop jar}. */
public final class Driver {
    /** The jar that was run, for a job that names none. */
    static Path mainJar;

    private Driver() {}

    public static void main(String[] arguments) throws Throwable {
        mainJar = Path.of(arguments[0]).toAbsolutePath();
        setUp();
        RunJar.main(arguments);
    }

    static void setUp() {
        ConfigUtil.loadResources();
        Configuration.addDefaultResource("shardmill-default.xml");
        // On a cluster, a job goes on after its driver has ended.
        Runtime.getRuntime().addShutdownHook(new Thread(ClusterClient::awaitJobs));
    }

    /** A private folder, which has the socket that Shardmill listens on. Null if it did not start us. */
    static Path folder() {
        String folder = System.getProperty("shardmill.driver.folder");
        return folder == null ? null : Path.of(folder);
    }
}
