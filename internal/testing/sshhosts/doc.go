package sshhosts
