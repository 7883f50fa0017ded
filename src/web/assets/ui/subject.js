// A subject is a strategy, or a variant of one.

/** @param {Subject} subject */
export function formatSubject({ strategy, variant }) {
  return variant ? `${strategy} (${variant})` : strategy;
}

/** The strategy, then each of its variants. @param {Strategy} strategy @returns {Subject[]} */
export function listSubjects({ name, variants }) {
  return [{ strategy: name }, ...variants.map((variant) => ({ strategy: name, variant }))];
}

/** For a variant, it has the variant's summary and steps. @param {Catalog} catalog @param {Subject} subject @returns {Strategy} */
export function findStrategy(catalog, subject) {
  const strategy = catalog.strategies.find(({ name }) => name === subject.strategy);
  if (!strategy) throw new Error(`there is no strategy ${subject.strategy}`);
  return subject.variant ? { ...strategy, ...strategy.variant_descriptions[subject.variant] } : strategy;
}

/** The address of a lesson's timeline. @param {Lesson} lesson @param {Subject} [subject] */
export function buildLessonLink(lesson, subject) {
  return ["#lessons", lesson.name, subject?.strategy, subject?.variant].filter(Boolean).join("/");
}

/** @param {Strategy[]} strategies @returns {Unavailable[]} */
export function listUnavailable(strategies) {
  return strategies.flatMap(({ name, reason }) => (reason ? { strategy: name, reason } : []));
}
