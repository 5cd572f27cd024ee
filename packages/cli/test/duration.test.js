import test from 'ava'
import * as fc from 'fast-check'
import { parseDuration } from '../dist/option-parsers.js'

test('a duration is parsed as people type it, or rejected', t => {
  const secondsByText = { 90: 90, '90s': 90, ' 1H30M ': 5400, '1.5 hours': 5400, '10 mins': 600, '2 days': 172_800 }
  for (const [text, seconds] of Object.entries(secondsByText)) t.is(parseDuration(text), 1000 * seconds, text)
  for (const text of ['', '0', '-1h', '5000ms', '1 month', '1h30', 'h', '1e9', '101y', 'forever', '1.2.3'])
    t.throws(() => parseDuration(text), { message: /must be a duration/ }, text)
})

test('the parts of a duration add up', async t => {
  const property = fc.property(
    fc.nat(999),
    fc.nat(99),
    fc.integer({ min: 1, max: 99 }),
    fc.constantFrom('', ' '),
    (days, minutes, seconds, separator) =>
      parseDuration([days, 'd', minutes, 'm', seconds, 's'].join(separator)) ===
      1000 * (days * 86_400 + minutes * 60 + seconds)
  )
  await t.notThrowsAsync(async () => fc.assert(property, { seed: 1 }))
})
