import java.io.RandomAccessFile;

/** One thread holds a monitor while it works, or while it syncs a file, and two more want it. */
class Locks {
    static final Object LOCK = new Object();

    interface Job {
        void run() throws Exception;
    }

    static void repeat(String name, Job job) {
        Runnable loop = () -> {
            try {
                while (true) {
                    synchronized (LOCK) {
                        job.run();
                    }
                    Thread.sleep(10);
                }
            } catch (Exception failure) {
                throw new IllegalStateException(failure);
            }
        };
        new Thread(loop, name).start();
    }

    public static void main(String[] arguments) throws Exception {
        var clock = java.lang.management.ManagementFactory.getThreadMXBean();
        var file = arguments.length > 0 ? new RandomAccessFile(arguments[0], "rw") : null;
        repeat("holder", () -> {
            if (file == null) {
                long end = clock.getCurrentThreadCpuTime() + 8_000_000;
                while (clock.getCurrentThreadCpuTime() < end) {}
            } else {
                file.write(1);
                file.getFD().sync();
            }
        });
        repeat("waiter", () -> {});
        repeat("waiter", () -> {});
        Thread.sleep(500);
        System.out.println("ready");
    }
}
