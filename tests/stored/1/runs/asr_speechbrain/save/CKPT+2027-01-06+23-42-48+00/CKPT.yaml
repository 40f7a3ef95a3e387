# yamllint disable
CER: 83.9572192513369
WER: 105.0
end-of-epoch: true
loss: 158.38103485107422
rank: -1
unixtime: 1799278968.211898
