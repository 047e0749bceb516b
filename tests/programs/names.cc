// SPDX-License-Identifier: MIT OR Apache-2.0
// Names that are long, and overloads.
#include <string>
#include <vector>

namespace shapes {
struct Label {
	template <class T> Label(const char *, T) {}
};

void draw(int) {}
void draw(const std::string &) {}
}

int main()
{
	shapes::Label label("x", 1);
	std::vector<int> numbers(3, 7);

	numbers.reserve(100);
	shapes::draw(1);
	shapes::draw("x");
}
