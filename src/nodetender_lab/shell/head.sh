# The first process of the head node. The lab starts and stops the daemons there itself.
cat /run/power
