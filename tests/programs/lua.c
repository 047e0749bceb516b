// SPDX-License-Identifier: MIT OR Apache-2.0
// Runs Lua on a script that sorts, matches, compiles and collects garbage. With an argument the
// script is shorter, but also raises errors and yields, which Lua does with longjmp.
// build-lua builds it.
#include <lauxlib.h>
#include <lualib.h>

static const char script[] =
	"local function fib(n) return n < 2 and n or fib(n - 1) + fib(n - 2) end\n"
	"local total = 0\n"
	"for round = 1, jumps and 30 or 400 do\n"
	"  local words = {}\n"
	"  for i = 1, 90 do words[i] = ('%x-%d'):format(i * 7919 * round % 65521, i) end\n"
	"  table.sort(words, function(a, b) return a > b end)\n"
	"  for digits in table.concat(words, ' '):gmatch('%d+') do total = total + #digits end\n"
	"  for n = 1, 5 do total = total + load('return 2 * ' .. n)() end\n"
	"  total = total + fib(12)\n"
	"  if jumps then\n"
	"    total = total + select(2, pcall(error, round))\n"
	"    for n in coroutine.wrap(function() for i = 1, 5 do coroutine.yield(i) end end) do\n"
	"      total = total + n\n"
	"    end\n"
	"  end\n"
	"end\n"
	"print(total)\n";

int main(int argc, char **argv)
{
	lua_State *lua = luaL_newstate();
	int has_failed;

	luaL_openlibs(lua);
	lua_pushboolean(lua, argc > 1);
	lua_setglobal(lua, "jumps");
	has_failed = luaL_dostring(lua, script);
	lua_close(lua);
	return has_failed;
}
