package shardmill.spark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.concurrent.TimeUnit;

/** One run of {@code shardmill spark}, which does all the work. Its side of the pipes is in the crate {@code spark}. */
final class Step implements AutoCloseable {
  static final ObjectMapper JSON = new ObjectMapper();
  private static final long STOP_SECONDS = 60;
  private static Path program;

  final InputStream replies;
  final OutputStream requests;
  private final Process process;
  private final Path log;

  /** The request goes by a pipe, since it may hold a password. */
  Step(JsonNode request) {
    try {
      log = Files.createTempFile("shardmill-", ".log");
      process = new ProcessBuilder(program().toString(), "spark").redirectError(log.toFile()).start();
    } catch (IOException error) {
      throw new UncheckedIOException("cannot start shardmill; name a build for this host in SHARDMILL_BINARY", error);
    }
    replies = process.getInputStream();
    requests = process.getOutputStream();
    send(request);
  }

  /** The jar carries the program, so that executors need nothing installed. */
  private static synchronized Path program() throws IOException {
    String named = System.getenv("SHARDMILL_BINARY");
    if (named != null && !named.isEmpty()) {
      return Path.of(named);
    }
    if (program == null || !Files.exists(program)) {
      Path folder = Files.createTempDirectory("shardmill-");
      Path file = folder.resolve("shardmill");
      folder.toFile().deleteOnExit();
      file.toFile().deleteOnExit();
      try (InputStream packed = Step.class.getResourceAsStream("shardmill")) {
        Files.copy(packed, file, StandardCopyOption.REPLACE_EXISTING);
      }
      file.toFile().setExecutable(true);
      program = file;
    }
    return program;
  }

  void send(Object line) {
    try {
      requests.write((line + "\n").getBytes(StandardCharsets.UTF_8));
      requests.flush();
    } catch (IOException error) {
      throw failure(error);
    }
  }

  JsonNode receive() {
    ByteArrayOutputStream line = new ByteArrayOutputStream();
    try {
      for (int next = replies.read(); next != '\n'; next = replies.read()) {
        if (next < 0) {
          throw new IOException("shardmill ended without an answer");
        }
        line.write(next);
      }
      return JSON.readTree(line.toByteArray());
    } catch (IOException error) {
      throw failure(error);
    }
  }

  /** A stream that is cut short between batches looks whole, so only the exit status can tell. */
  void expectSuccess() throws IOException {
    if (!hasEnded() || process.exitValue() != 0) {
      throw new IOException("shardmill did not end well");
    }
  }

  /** Ends the step. The program's own account beats that of a broken pipe. */
  RuntimeException failure(IOException error) {
    String said = "";
    try {
      if (hasEnded()) {
        said = Files.readString(log).strip();
      }
    } catch (IOException unreadable) {
      error.addSuppressed(unreadable);
    }
    close();
    return said.isEmpty() ? new UncheckedIOException(error) : new IllegalStateException("shardmill " + said);
  }

  /** Hangs up, which asks the program to clean up, and waits for it. */
  boolean hasEnded() {
    try {
      requests.close();
    } catch (IOException alreadyGone) {
      // It has stopped reading.
    }
    try {
      return process.waitFor(STOP_SECONDS, TimeUnit.SECONDS);
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
      return false;
    }
  }

  @Override
  public void close() {
    process.destroyForcibly();
    log.toFile().delete();
  }
}
