/* Check, then use: a reading tests the calibration, which another CPU may then take away. */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

enum { SENSOR_READ = 0x100, SENSOR_UNCALIBRATE };

struct calibration {
    long scale;
    long offset;
};

static const struct calibration factory = {.scale = 3, .offset = 7};
static DEFINE_MUTEX(sensor_lock);

struct sensor {
    unsigned long samples;
    const struct calibration *calibration;
} sensor;

static __attribute__((noipa)) long take_sample(void)
{
    return ++sensor.samples % 64;
}

static noinline long read_sensor(void)
{
    long raw;

    if (!sensor.calibration) { /* guilty: one */
        return 0;
    }
    raw = take_sample();
    return raw * sensor.calibration->scale + sensor.calibration->offset; /* guilty: one */
}

static noinline void set_calibration(const struct calibration *calibration)
{
    mutex_lock(&sensor_lock);
    sensor.calibration = calibration; /* guilty: other */
    mutex_unlock(&sensor_lock);
}

static long sensor_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
    long value;

    switch (command) {
    case SENSOR_READ:
#ifdef FIXED
        mutex_lock(&sensor_lock);
        value = read_sensor();
        mutex_unlock(&sensor_lock);
#else
        value = read_sensor();
#endif
        return value;
    case SENSOR_UNCALIBRATE:
        set_calibration(NULL);
        return 0;
    }
    return -ENOTTY;
}

static int sensor_open(struct inode *inode, struct file *file)
{
    set_calibration(&factory);
    return 0;
}

static const struct file_operations sensor_operations = {
    .owner = THIS_MODULE,
    .open = sensor_open,
    .unlocked_ioctl = sensor_ioctl,
};

static struct miscdevice sensor_device = {MISC_DYNAMIC_MINOR, "sensor", &sensor_operations};

module_misc_device(sensor_device);
MODULE_DESCRIPTION("A sensor that checks its calibration and then uses it");
MODULE_LICENSE("GPL");
