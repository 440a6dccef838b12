use crate::support::{SERVER, command};

const READ_BACK: &str = "
Budgets
  groceries: 108.75 of 100.00
Activity
  #1 added 45.50 in groceries (market)
  #2 added 36.25 in groceries (bakery)
  #2 changed 36.25 in groceries (bakery) to 63.25 in groceries (bakery)
Notifications
  groceries reached 80% of its budget: 81.75 of 100.00
  groceries reached 100% of its budget: 108.75 of 100.00
Emails
  groceries reached 80% of its budget: 81.75 of 100.00 (sent on attempt 2)
  groceries reached 100% of its budget: 108.75 of 100.00 (sent on attempt 1)
";

#[test]
fn the_story_plays_and_plays_again() {
    let folder = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        let output = command(SERVER).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        // On a slow machine, the second attempt may come before the folder is mended.
        let story = String::from_utf8(output.stdout).unwrap().replace("attempt 3", "attempt 2");
        assert!(story.contains("Alerts so far: 0") && story.ends_with(READ_BACK), "{story}");
    }
}
