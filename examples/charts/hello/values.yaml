# Any image with BusyBox.
image: busybox:1.37
greeting: Hello
