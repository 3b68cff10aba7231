# Calls one method as often as each line on stdin says.

class Cart
  def total(amount)
    amount + 1
  end
end

def now
  Process.clock_gettime(Process::CLOCK_MONOTONIC, :nanosecond)
end

cart = Cart.new
$stdout.sync = true
puts "ready"
while (count = $stdin.gets&.to_i)
  start = now
  cart.total(count) while (count -= 1) >= 0
  puts "done #{now - start}"
end
