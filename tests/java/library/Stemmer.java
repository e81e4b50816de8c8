/** It is in a jar of its own, which jobs are given with {@code -libjars}. */
public final class Stemmer {
    private Stemmer() {}

    public static String stem(String word) {
        return word.substring(0, Math.min(word.length(), 4));
    }
}
