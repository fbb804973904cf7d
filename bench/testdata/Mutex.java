import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryForever;

/** Takes or releases the mutex at a path for each line of input, and then prints a line. */
public class Mutex {
    public static void main(String[] args) throws Exception {
        try (CuratorFramework client = CuratorFrameworkFactory.newClient(args[0], new RetryForever(100))) {
            client.start();
            InterProcessMutex mutex = new InterProcessMutex(client, args[1]);
            while (System.in.read() != -1) {
                if (mutex.isOwnedByCurrentThread()) {
                    mutex.release();
                } else {
                    mutex.acquire();
                }
                System.out.println("done");
            }
        }
    }
}
