/* Asks the server on loopback what a PLC might, and prints one line for each answer. */
#include <errno.h>
#include <modbus/modbus.h>
#include <stdio.h>
#include <stdlib.h>

static void show(int result) { puts(result < 0 ? modbus_strerror(errno) : "ok"); }

int main(int argc, char **argv) {
    uint16_t words[125] = {0};
    uint8_t bytes[256];
    modbus_t *server = modbus_new_tcp("127.0.0.1", atoi(argv[argc - 1]));
    modbus_set_response_timeout(server, 30, 0);
    if (modbus_connect(server) < 0) return 1;
    show(modbus_read_registers(server, 0, 4, words));
    printf("%u %u\n", words[0] << 16 | words[1], words[3] << 16 | words[2]);
    show(modbus_read_input_registers(server, 0, 4, words));
    show(modbus_read_registers(server, 1000, 1, words));
    show(modbus_write_register(server, 0, 1));
    show(modbus_write_registers(server, 0, 2, words));
    show(modbus_write_and_read_registers(server, 0, 1, words, 0, 1, words));
    show(modbus_write_bit(server, 0, 1));
    show(modbus_read_bits(server, 0, 1, bytes));
    show(modbus_report_slave_id(server, sizeof bytes, bytes));
    show(modbus_read_registers(server, 0, 1, words));
    return 0;
}
