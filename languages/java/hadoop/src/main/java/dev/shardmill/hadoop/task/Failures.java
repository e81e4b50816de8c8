package dev.shardmill.hadoop.task;

import java.util.Arrays;
import java.util.List;
import org.apache.commons.lang.exception.ExceptionUtils;

/** What a user is told of an exception. */
public final class Failures {
    private static final int MAX_FRAMES = 12;
    private static final List<String> HOSTING = List.of("org.apache.hadoop.mapred.", "dev.shardmill.");

    private Failures() {}

    /** Each cause, with its frames as far as the outermost one of job code. {@code place} may be empty. */
    public static String describe(Throwable thrown, String place) {
        StringBuilder text = new StringBuilder(place);
        for (Throwable cause : ExceptionUtils.getThrowables(thrown)) {
            text.append(cause == thrown ? "" : "\nCaused by: ").append(cause);
            List<StackTraceElement> frames = Arrays.asList(cause.getStackTrace());
            int end = frames.size();
            while (end > 1 && isHosting(frames.get(end - 1))) {
                end--;
            }
            frames.stream().limit(Math.min(end, MAX_FRAMES)).forEach(frame -> text.append("\n    at ").append(frame));
        }
        return text.toString();
    }

    public static boolean isOutOfMemory(Throwable thrown) {
        return ExceptionUtils.indexOfType(thrown, OutOfMemoryError.class) >= 0;
    }

    private static boolean isHosting(StackTraceElement frame) {
        return HOSTING.stream().anyMatch(frame.getClassName()::startsWith);
    }
}
