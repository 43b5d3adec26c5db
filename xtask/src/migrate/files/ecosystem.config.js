console.log('A config may print.');
const app = (name) => ({
  name,
  script: `${__dirname}/report.js`,
  args: [name, `--port=${process.env.NOT_SET || 3000}`, process.env.T_OWN || 'outer'],
  env: {
    T_URL: `db://${process.env.SECRET}@${process.env.WORD ?? 'localhost'}/app`,
    T_OWN: 'own',
    T_NESTED: { password: process.env.SECRET, port: process.env.NOT_SET || 5432, pin: process.env.NO_PIN || '1"2' },
  },
});
module.exports = { apps: ['first', 'second'].map(app) };
