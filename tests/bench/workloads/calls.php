<?php
// Calls one method as often as each line on stdin says.

class Cart
{
    public function total(int $amount): int
    {
        return $amount + 1;
    }
}

$cart = new Cart();
echo "ready\n";
while ($count = (int) fgets(STDIN)) {
    $start = hrtime(true);
    for ($i = 0; $i < $count; $i++) {
        $cart->total($i);
    }
    echo "done ", hrtime(true) - $start, "\n";
}
