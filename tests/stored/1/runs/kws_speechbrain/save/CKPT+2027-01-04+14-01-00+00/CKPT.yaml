# yamllint disable
accuracy: 10.0
end-of-epoch: true
loss: 3.0697317123413086
rank: -1
unixtime: 1799071260.5541565
