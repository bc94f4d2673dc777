// A flag that is forced, and a mapped value that is forced only in the mode "fixed".
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;

class Counter {
    public static void main(String[] words) throws Exception {
        var file = FileChannel.open(Path.of(words[0]), StandardOpenOption.READ, StandardOpenOption.WRITE);
        var mapped = file.map(FileChannel.MapMode.READ_WRITE, 0, 4096);
        mapped.put(0, (byte) 1); // the value
        if (words[1].equals("fixed"))
            mapped.force();
        file.write(ByteBuffer.wrap(new byte[] {1}), 512); // the flag
        file.force(true);
    }
}
