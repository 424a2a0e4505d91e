// The store loads libsql with `require`, which must give the class itself.
module.exports = require('./libsql.ts').default;
