// SPDX-License-Identifier: MIT OR Apache-2.0
// Has SQLite fill, index, join, sort, update and prune tables in memory. build-sqlite builds it.
#include <sqlite3.h>
#include <stdio.h>

static const char script[] =
	"CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, amount REAL, note TEXT);"
	"CREATE TABLE customers(id INTEGER PRIMARY KEY, name TEXT);"
	"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 60000)"
	"  INSERT INTO orders SELECT i, i * 7919 % 2003, i * 31 % 997 / 4.0, printf('note %x', i * i) FROM n;"
	"INSERT INTO customers SELECT DISTINCT customer, 'customer ' || customer FROM orders;"
	"CREATE INDEX by_customer ON orders(customer, amount);"
	"SELECT name, sum(amount) AS total FROM customers JOIN orders ON customer = customers.id"
	"  GROUP BY name ORDER BY total DESC, name LIMIT 1;"
	"UPDATE orders SET amount = amount * 2 WHERE note LIKE '%a%';"
	"DELETE FROM orders WHERE amount < 50;"
	"SELECT count(DISTINCT substr(note, 6, 4)) FROM orders;";

static int print(void *context, int columns, char **values, char **names)
{
	return puts(values[0]) < 0;
}

int main(void)
{
	sqlite3 *database;

	return sqlite3_open(":memory:", &database) || sqlite3_exec(database, script, print, NULL, NULL) ||
	       sqlite3_close(database);
}
